// Loads examples/running_max, as the farm built it, and runs it through the C API: ./run_op ./running_max.so

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/c_api.h"
#include "tensorflow/c/eager/c_api.h"

static void require_ok(const TF_Status* status) {
  if (TF_GetCode(status) != TF_OK) {
    fprintf(stderr, "%s\n", TF_Message(status));
    exit(1);
  }
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s OP_LIBRARY\n", argv[0]);
    return 2;
  }
  TF_Status* status = TF_NewStatus();
  TF_Library* library = TF_LoadLibrary(argv[1], status);
  require_ok(status);
  TFE_ContextOptions* options = TFE_NewContextOptions();
  TFE_Context* context = TFE_NewContext(options, status);
  require_ok(status);

  const int32_t values[] = {3, 1, 4, 1, 5};
  const int64_t length = sizeof values / sizeof *values;
  TF_Tensor* tensor = TF_AllocateTensor(TF_INT32, &length, 1, sizeof values);
  memcpy(TF_TensorData(tensor), values, sizeof values);
  TFE_TensorHandle* input = TFE_NewTensorHandle(tensor, status);
  require_ok(status);

  TFE_Op* op = TFE_NewOp(context, "RunningMax", status);
  require_ok(status);
  TFE_OpAddInput(op, input, status);
  require_ok(status);
  TFE_TensorHandle* output;
  int outputs = 1;
  TFE_Execute(op, &output, &outputs, status);
  require_ok(status);
  TF_Tensor* maxima = TFE_TensorHandleResolve(output, status);
  require_ok(status);

  printf("TensorFlow %s:", TF_Version());
  for (int i = 0; i < length; ++i) printf(" %d", ((const int32_t*)TF_TensorData(maxima))[i]);
  printf("\n");

  TF_DeleteTensor(maxima);
  TFE_DeleteTensorHandle(output);
  TFE_DeleteOp(op);
  TFE_DeleteTensorHandle(input);
  TF_DeleteTensor(tensor);
  TFE_DeleteContext(context);
  TFE_DeleteContextOptions(options);
  TF_DeleteLibraryHandle(library);
  TF_DeleteStatus(status);
  return 0;
}
