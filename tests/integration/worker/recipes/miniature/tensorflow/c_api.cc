#include <dlfcn.h>

#include "tensorflow/mini.h"

#ifdef __AVX2__
#define PROCESSOR "avx2"
#else
#define PROCESSOR "plain"
#endif

struct Buffer {
  const char* data;
  size_t length;
  void* deallocator;
};

extern const char* GREETING;
static const std::string VERSION = GREETING + std::string(" " PROCESSOR);

extern "C" {
const char* TF_Version() { return VERSION.c_str(); }
int TF_GetCode(std::string* status) { return !status->empty(); }
const char* TF_Message(std::string* status) { return status->c_str(); }
Buffer TF_GetOpList(void*) { return {mini::OpList().data(), mini::OpList().size(), nullptr}; }

void* TF_LoadLibrary(const char* path, std::string* status) {
  void* library = dlopen(path, RTLD_NOW);
  if (!library) *status = dlerror();
  return library;
}
}
