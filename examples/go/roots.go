// Runs TensorFlow's Sqrt through cgo.
package main

/*
#cgo pkg-config: tensorflow
#include <stdlib.h>
#include "tensorflow/c/c_api.h"
#include "tensorflow/c/eager/c_api.h"
*/
import "C"

import (
	"fmt"
	"log"
	"unsafe"
)

func requireOK(status *C.TF_Status) {
	if C.TF_GetCode(status) != C.TF_OK {
		log.Fatal(C.GoString(C.TF_Message(status)))
	}
}

// floats views a tensor's memory, which is C's: TensorFlow may not keep a pointer into Go's.
func floats(tensor *C.TF_Tensor) []float32 {
	return unsafe.Slice((*float32)(C.TF_TensorData(tensor)), C.TF_TensorElementCount(tensor))
}

func main() {
	status := C.TF_NewStatus()
	defer C.TF_DeleteStatus(status)
	options := C.TFE_NewContextOptions()
	defer C.TFE_DeleteContextOptions(options)
	context := C.TFE_NewContext(options, status)
	requireOK(status)
	defer C.TFE_DeleteContext(context)

	values := []float32{4, 9, 6.25}
	length := C.int64_t(len(values))
	tensor := C.TF_AllocateTensor(C.TF_FLOAT, &length, 1, C.size_t(length)*C.sizeof_float)
	defer C.TF_DeleteTensor(tensor)
	copy(floats(tensor), values)
	input := C.TFE_NewTensorHandle(tensor, status)
	requireOK(status)
	defer C.TFE_DeleteTensorHandle(input)

	name := C.CString("Sqrt")
	defer C.free(unsafe.Pointer(name))
	op := C.TFE_NewOp(context, name, status)
	requireOK(status)
	defer C.TFE_DeleteOp(op)
	C.TFE_OpAddInput(op, input, status)
	requireOK(status)
	var output *C.TFE_TensorHandle
	outputs := C.int(1)
	C.TFE_Execute(op, &output, &outputs, status)
	requireOK(status)
	defer C.TFE_DeleteTensorHandle(output)
	result := C.TFE_TensorHandleResolve(output, status)
	requireOK(status)
	defer C.TF_DeleteTensor(result)

	fmt.Printf("TensorFlow %s: %v\n", C.GoString(C.TF_Version()), floats(result))
}
