#include "Softmax.h"
#include "tensorflow/c/c_api.h"
#include "tensorflow/c/eager/c_api.h"

// The result, or NULL with the reason in `status`.
static TF_Tensor* run(const char* name, TF_Tensor* tensor, TF_Status* status) {
  TFE_ContextOptions* options = TFE_NewContextOptions();
  TFE_Context* context = TFE_NewContext(options, status);
  TFE_TensorHandle *input = NULL, *output = NULL;
  TFE_Op* op = NULL;
  TF_Tensor* result = NULL;
  int outputs = 1;

  if (TF_GetCode(status) == TF_OK) input = TFE_NewTensorHandle(tensor, status);
  if (TF_GetCode(status) == TF_OK) op = TFE_NewOp(context, name, status);
  if (TF_GetCode(status) == TF_OK) TFE_OpAddInput(op, input, status);
  if (TF_GetCode(status) == TF_OK) TFE_Execute(op, &output, &outputs, status);
  if (TF_GetCode(status) == TF_OK) result = TFE_TensorHandleResolve(output, status);

  TFE_DeleteTensorHandle(output);
  TFE_DeleteOp(op);
  TFE_DeleteTensorHandle(input);
  TFE_DeleteContext(context);
  TFE_DeleteContextOptions(options);
  return result;
}

JNIEXPORT jstring JNICALL Java_Softmax_version(JNIEnv* java, jclass type) {
  return (*java)->NewStringUTF(java, TF_Version());
}

JNIEXPORT jfloatArray JNICALL Java_Softmax_softmax(JNIEnv* java, jclass type, jfloatArray logits) {
  const int64_t length = (*java)->GetArrayLength(java, logits);
  TF_Tensor* input = TF_AllocateTensor(TF_FLOAT, &length, 1, length * sizeof(jfloat));
  (*java)->GetFloatArrayRegion(java, logits, 0, length, TF_TensorData(input));

  TF_Status* status = TF_NewStatus();
  TF_Tensor* output = run("Softmax", input, status);
  jfloatArray result = NULL;
  if (!output) {
    (*java)->ThrowNew(java, (*java)->FindClass(java, "java/lang/IllegalStateException"), TF_Message(status));
  } else if ((result = (*java)->NewFloatArray(java, length))) {
    (*java)->SetFloatArrayRegion(java, result, 0, length, TF_TensorData(output));
  }

  TF_DeleteTensor(output);
  TF_DeleteStatus(status);
  TF_DeleteTensor(input);
  return result;
}
