// What tests need and JavaScript cannot do. memory.js and faults.js are its faces.
#include <dlfcn.h>
#include <errno.h>
#include <node_api.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

typedef struct {
  napi_value values[3];
} Arguments;

static Arguments arguments_of(napi_env env, napi_callback_info info) {
  Arguments arguments;
  size_t count = 3;
  napi_get_cb_info(env, info, &count, arguments.values, NULL, NULL);
  return arguments;
}

static int64_t integer_at(napi_env env, napi_callback_info info, int index) {
  int64_t integer = 0;
  napi_get_value_int64(env, arguments_of(env, info).values[index], &integer);
  return integer;
}

static void* pointer_at(napi_env env, napi_callback_info info, int index) {
  return (void*)(uintptr_t)integer_at(env, info, index);
}

static napi_value number(napi_env env, int64_t integer) {
  napi_value value;
  napi_create_int64(env, integer, &value);
  return value;
}

static napi_value throw_errno(napi_env env) {
  napi_throw_error(env, strerrorname_np(errno), strerror(errno));
  return NULL;
}

static napi_value address_of(napi_env env, napi_callback_info info) {
  void* bytes = NULL;
  napi_get_typedarray_info(env, arguments_of(env, info).values[0], NULL, NULL, &bytes, NULL, NULL);
  return number(env, (intptr_t)bytes);
}

static napi_value discard(napi_env env, napi_callback_info info) {
  return madvise(pointer_at(env, info, 0), integer_at(env, info, 1), MADV_DONTNEED) ? throw_errno(env) : NULL;
}

static napi_value make_read_only(napi_env env, napi_callback_info info) {
  return mprotect(pointer_at(env, info, 0), integer_at(env, info, 1), PROT_READ) ? throw_errno(env) : NULL;
}

static void release_allocation(napi_env env, void* bytes, void* hint) {
  (void)env, (void)hint;
  free(bytes);
}

static void release_mapping(napi_env env, void* bytes, void* length) {
  (void)env;
  munmap(bytes, (size_t)length);
}

static napi_value external(napi_env env, void* bytes, size_t length, napi_finalize release) {
  napi_value buffer = NULL;
  napi_create_external_arraybuffer(env, bytes, length, release, (void*)length, &buffer);
  return buffer;
}

static napi_value allocate(napi_env env, napi_callback_info info) {
  const size_t length = integer_at(env, info, 0);
  void* bytes = calloc(1, length);
  return bytes ? external(env, bytes, length, release_allocation) : throw_errno(env);
}

static napi_value map(napi_env env, napi_callback_info info) {
  const size_t length = integer_at(env, info, 0);
  const int descriptor = integer_at(env, info, 1);
  const int flags = descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
  void* bytes = mmap(NULL, length, PROT_READ | PROT_WRITE, flags, descriptor, 0);
  return bytes != MAP_FAILED ? external(env, bytes, length, release_mapping) : throw_errno(env);
}

static napi_value set_memlock(napi_env env, napi_callback_info info) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_MEMLOCK, &limit)) return throw_errno(env);
  const int64_t bytes = integer_at(env, info, 0);
  limit.rlim_cur = bytes < 0 ? limit.rlim_max : (rlim_t)bytes;
  return setrlimit(RLIMIT_MEMLOCK, &limit) ? throw_errno(env) : NULL;
}

static void* symbol_named(napi_env env, napi_callback_info info) {
  char name[64] = "";
  napi_get_value_string_utf8(env, arguments_of(env, info).values[0], name, sizeof name, NULL);
  void* symbol = dlsym(RTLD_DEFAULT, name);
  if (!symbol) {
    napi_throw_error(env, NULL,
                     "The fault library is not loaded. Name the file *.faults.test.js, "
                     "or start the child with { faults: true }.");
  }
  return symbol;
}

static napi_value read_control(napi_env env, napi_callback_info info) {
  _Atomic int64_t* control = symbol_named(env, info);
  return control ? number(env, *control) : NULL;
}

static napi_value write_control(napi_env env, napi_callback_info info) {
  _Atomic int64_t* control = symbol_named(env, info);
  if (control) *control = integer_at(env, info, 1);
  return NULL;
}

static napi_value call(napi_env env, napi_callback_info info) {
  void (*function)(void) = symbol_named(env, info);
  if (function) function();
  return NULL;
}

NAPI_MODULE_INIT() {
  const napi_property_descriptor functions[] = {
      {.utf8name = "addressOf", .method = address_of},
      {.utf8name = "discard", .method = discard},
      {.utf8name = "makeReadOnly", .method = make_read_only},
      {.utf8name = "allocate", .method = allocate},
      {.utf8name = "map", .method = map},
      {.utf8name = "setMemlock", .method = set_memlock},
      {.utf8name = "readControl", .method = read_control},
      {.utf8name = "writeFrame", .method = write_control},
      {.utf8name = "call", .method = call},
  };
  napi_define_properties(env, exports, sizeof functions / sizeof *functions, functions);
  return exports;
}
