/* Loads TensorFlow as Python does, then op libraries, and says what they registered.
 *
 *   probe PYTHON_STAND_IN LIBRARY... < paths-of-the-ops, one on each line
 *
 * The last LIBRARY has the C API. The probe links none of them: linked, they would lend their symbols to an op that
 * forgot to link TensorFlow, which Python does not do. With no path on standard input it only tries the C API.
 *
 * The answer is a series of trials, each in a process of its own. The probe's lines start with a tab:
 *
 *   trial KIND NUMBER    `tensorflow`; `load` and `open` for each op library; and of several, `together`
 *   op HEX               the name of an op that it registered
 *   kernel HEX           a KernelDef that it registered
 *   done                 it came to its end
 *   status NUMBER        how its process ended, as a shell would say
 *
 * Any other line is what the libraries or TensorFlow printed. A `load` keeps the probe's standard error, and if it
 * fails the probe does too. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
  const uint8_t* data;
  size_t length;
  void (*deallocator)(void*, size_t);
} Buffer;

typedef struct {
  Buffer* items;
  size_t count;
} List;

static void* api;
static void* status;
static List built_in_kernels;

static void fail(const char* message) {
  fprintf(stderr, "%s\n", message);
  _exit(1);
}

/* Exit without running TensorFlow's destructors, which are slow. */
static void finish(int code) {
  fflush(stdout);
  _exit(code);
}

static void* need(const char* name) {
  void* function = dlsym(api, name);
  if (!function) fail(dlerror());
  return function;
}

/* The value of the string or message field at `at`, which moves past it. */
static Buffer next_field(const uint8_t** at) {
  size_t length = 0;
  ++*at;
  for (int shift = 0, more = 1; more; shift += 7, ++*at) {
    length |= (size_t)(**at & 127) << shift;
    more = **at & 128;
  }
  *at += length;
  return (Buffer){*at - length, length, NULL};
}

static int compare(const void* left, const void* right) {
  const Buffer *a = left, *b = right;
  return a->length == b->length ? memcmp(a->data, b->data, a->length) : a->length < b->length ? -1 : 1;
}

/* The items of an OpList or a KernelList, sorted. */
static List items_of(Buffer message) {
  List list = {calloc(message.length / 2 + 1, sizeof(Buffer)), 0};
  for (const uint8_t* at = message.data; at < message.data + message.length;) list.items[list.count++] = next_field(&at);
  qsort(list.items, list.count, sizeof(Buffer), compare);
  return list;
}

static void print(const char* label, Buffer value) {
  printf("\t%s\t", label);
  for (size_t n = 0; n < value.length; ++n) {
    putchar("0123456789abcdef"[value.data[n] >> 4]);
    putchar("0123456789abcdef"[value.data[n] & 15]);
  }
  putchar('\n');
}

static void print_ops(Buffer message) {
  List ops = items_of(message);
  for (size_t n = 0; n < ops.count; ++n) print("op", next_field(&ops.items[n].data));
}

/* Releases before 1.11 cannot list their kernels. */
static List print_new_kernels(void) {
  Buffer* (*all_kernels)(void*) = dlsym(api, "TF_GetAllRegisteredKernels");
  List all = all_kernels ? items_of(*all_kernels(status)) : built_in_kernels;
  for (size_t n = 0, old = 0; n < all.count; ++n) {
    while (old < built_in_kernels.count && compare(&built_in_kernels.items[old], &all.items[n]) < 0) ++old;
    if (old < built_in_kernels.count && !compare(&built_in_kernels.items[old], &all.items[n])) ++old;
    else print("kernel", all.items[n]);
  }
  return all;
}

/* Load a library as tf.load_op_library does. That silently skips an op whose name is taken. */
static void load(char** paths, int count) {
  void* library = ((void* (*)(const char*, void*))need("TF_LoadLibrary"))(*paths, status);
  if (((int (*)(void*))need("TF_GetCode"))(status)) fail(((const char* (*)(void*))need("TF_Message"))(status));
  putchar('\n');
  print_ops(((Buffer (*)(void*))need("TF_GetOpList"))(library));
  print_new_kernels();
}

/* Opened directly, a library whose op's name is taken makes TensorFlow abort, and name the op. */
static void open_all(char** paths, int count) {
  for (int n = 0; n < count; ++n) {
    if (!dlopen(paths[n], RTLD_NOW | RTLD_LOCAL)) fail(dlerror());
  }
  putchar('\n');
  if (count > 1) print_new_kernels();
}

static int trial(const char* kind, int number, void (*run)(char**, int), char** paths, int count) {
  printf("\ttrial\t%s\t%d\n", kind, number);
  fflush(stdout);
  pid_t child = fork();
  if (child < 0) fail("The probe cannot start a process.");
  if (!child) {
    if (run != load) dup2(STDOUT_FILENO, STDERR_FILENO);
    run(paths, count);
    puts("\tdone");
    finish(0);
  }
  int ending;
  waitpid(child, &ending, 0);
  printf("\n\tstatus\t%d\n", WIFSIGNALED(ending) ? 128 + WTERMSIG(ending) : WEXITSTATUS(ending));
  return ending;
}

int main(int argc, char** argv) {
  if (*argv[1] && !dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL)) fail(dlerror());
  for (int n = 2; n < argc; ++n) {
    if (!(api = dlopen(argv[n], RTLD_NOW | RTLD_LOCAL))) fail(dlerror());
  }
  status = ((void* (*)(void))need("TF_NewStatus"))();
  printf("\n\ttrial\ttensorflow\t0\n%s\n", ((const char* (*)(void))need("TF_Version"))());
  Buffer* (*all_ops)(void) = dlsym(api, "TF_GetAllOpList");
  if (all_ops) print_ops(*all_ops());
  built_in_kernels = print_new_kernels();
  puts("\tdone\n\tstatus\t0");
  fflush(stdout);

  static char text[1 << 17], *paths[sizeof text / 2];
  int count = 0;
  fread(text, 1, sizeof text - 1, stdin);
  for (char* path = strtok(text, "\n"); path; path = strtok(NULL, "\n")) paths[count++] = path;
  for (int n = 0; n < count; ++n) {
    if (trial("load", n, load, paths + n, 1)) finish(1);
    trial("open", n, open_all, paths + n, 1);
  }
  if (count > 1) trial("together", 0, open_all, paths, count);
  finish(0);
}
