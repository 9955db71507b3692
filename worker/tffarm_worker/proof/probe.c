/* Loads TensorFlow as Python does, then an op library, and says what that registered.
 *
 *   probe PYTHON_STAND_IN LIBRARY... < path-of-the-op
 *
 * The last LIBRARY has the C API. The probe links none of them: linked, they would lend their symbols to an op that
 * forgot to link TensorFlow, which Python does not do. With no path on standard input it only tries the C API.
 * Each line of the answer starts with a tab, and the last is "done". */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
  const uint8_t* data;
  size_t length;
  void (*deallocator)(void*, size_t);
} Buffer;

static void* api;

static void fail(const char* message) {
  fprintf(stderr, "%s\n", message);
  _exit(1);
}

static void* need(const char* name) {
  void* function = dlsym(api, name);
  if (!function) fail(dlerror());
  return function;
}

static uint64_t varint(const uint8_t** at) {
  uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    uint8_t byte = *(*at)++;
    value |= (uint64_t)(byte & 127) << shift;
    if (byte < 128) return value;
  }
}

/* An OpList and a KernelList are both one repeated message, which starts with the strings that matter here. */
static void print_list(const char* label, Buffer list, int strings) {
  for (const uint8_t* at = list.data; at < list.data + list.length;) {
    varint(&at);
    uint64_t size = varint(&at);
    const uint8_t* field = at;
    at += size;
    printf("\t%s", label);
    for (int n = 0; n < strings && field < at; ++n) {
      varint(&field);
      uint64_t length = varint(&field);
      printf("\t%.*s", (int)length, field);
      field += length;
    }
    putchar('\n');
  }
}

static void print_kernels(const char* label, void* status) {
  Buffer* (*all_kernels)(void*) = dlsym(api, "TF_GetAllRegisteredKernels");
  if (all_kernels) print_list(label, *all_kernels(status), 2);
}

int main(int argc, char** argv) {
  if (*argv[1] && !dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL)) fail(dlerror());
  for (int n = 2; n < argc; ++n) {
    if (!(api = dlopen(argv[n], RTLD_NOW | RTLD_LOCAL))) fail(dlerror());
  }
  void* status = ((void* (*)(void))need("TF_NewStatus"))();
  printf("\tversion\t%s\n", ((const char* (*)(void))need("TF_Version"))());
  print_kernels("before", status);
  fflush(stdout);

  static char path[4096];
  if (fread(path, 1, sizeof path - 1, stdin)) {
    void* library = ((void* (*)(const char*, void*))need("TF_LoadLibrary"))(path, status);
    if (((int (*)(void*))need("TF_GetCode"))(status)) fail(((const char* (*)(void*))need("TF_Message"))(status));
    putchar('\n');
    print_list("op", ((Buffer (*)(void*))need("TF_GetOpList"))(library), 1);
    print_kernels("after", status);
  }
  puts("\tdone");
  fflush(stdout);
  _exit(0);
}
