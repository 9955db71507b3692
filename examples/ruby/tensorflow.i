// As much of TensorFlow's C API as it takes to run an operation on scalars.
%module tensorflow

%{
#include "tensorflow/c/c_api.h"
#include "tensorflow/c/eager/c_api.h"
%}

const char* TF_Version(void);

TF_Status* TF_NewStatus(void);
void TF_DeleteStatus(TF_Status* status);
int TF_GetCode(const TF_Status* status);
const char* TF_Message(const TF_Status* status);

TFE_ContextOptions* TFE_NewContextOptions(void);
void TFE_DeleteContextOptions(TFE_ContextOptions* options);
TFE_Context* TFE_NewContext(const TFE_ContextOptions* options, TF_Status* status);
void TFE_DeleteContext(TFE_Context* context);

TFE_Op* TFE_NewOp(TFE_Context* context, const char* name, TF_Status* status);
void TFE_OpAddInput(TFE_Op* op, TFE_TensorHandle* input, TF_Status* status);
void TFE_DeleteOp(TFE_Op* op);
void TFE_DeleteTensorHandle(TFE_TensorHandle* handle);

// These three take raw memory or arrays in the C API, which Ruby cannot pass.
%inline %{
TFE_TensorHandle* scalar(double value, TF_Status* status) {
  TF_Tensor* tensor = TF_AllocateTensor(TF_DOUBLE, NULL, 0, sizeof value);
  *(double*)TF_TensorData(tensor) = value;
  TFE_TensorHandle* handle = TFE_NewTensorHandle(tensor, status);
  TF_DeleteTensor(tensor);
  return handle;
}

TFE_TensorHandle* execute(TFE_Op* op, TF_Status* status) {
  TFE_TensorHandle* output = NULL;
  int outputs = 1;
  TFE_Execute(op, &output, &outputs, status);
  return output;
}

double value_of(TFE_TensorHandle* handle, TF_Status* status) {
  TF_Tensor* tensor = TFE_TensorHandleResolve(handle, status);
  if (!tensor) return 0;
  double value = *(double*)TF_TensorData(tensor);
  TF_DeleteTensor(tensor);
  return value;
}
%}
