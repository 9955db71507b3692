/* Loads the op library that is its argument, and runs RunningMax through the C API. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/c_api.h"
#include "tensorflow/c/eager/c_api.h"

static TF_Status* status;

static void check(void) {
  if (TF_GetCode(status) == TF_OK) return;
  fprintf(stderr, "%s\n", TF_Message(status));
  exit(1);
}

int main(int argc, char** argv) {
  const int32_t values[] = {1, 3, 2, 5, 4};
  const int64_t shape[] = {5};
  status = TF_NewStatus();
  TF_LoadLibrary(argv[argc - 1], status), check();
  TFE_Context* context = TFE_NewContext(TFE_NewContextOptions(), status);
  check();
  TF_Tensor* input = TF_AllocateTensor(TF_INT32, shape, 1, sizeof values);
  memcpy(TF_TensorData(input), values, sizeof values);
  TFE_Op* op = TFE_NewOp(context, "RunningMax", status);
  check();
  TFE_OpAddInput(op, TFE_NewTensorHandle(input, status), status), check();
  TFE_TensorHandle* output;
  int count = 1;
  TFE_Execute(op, &output, &count, status), check();
  const int32_t* maxima = TF_TensorData(TFE_TensorHandleResolve(output, status));
  printf("%s:", TF_Version());
  for (int i = 0; i < 5; ++i) printf(" %d", (int)maxima[i]);
  puts("");
  return 0;
}
