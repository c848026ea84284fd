// The bare checksum: stock XXH3-64, compiled for this processor, owing nothing to pindown's own build of it.
#define XXH_INLINE_ALL
#include <node_api.h>
#include <xxhash.h>

static napi_value checksum(napi_env env, napi_callback_info info) {
  size_t count = 1, length;
  napi_value bytes, result;
  void* data;
  napi_get_cb_info(env, info, &count, &bytes, NULL, NULL);
  napi_get_buffer_info(env, bytes, &data, &length);
  napi_create_uint32(env, (uint32_t)XXH3_64bits_withSeed(data, length, 1), &result);
  return result;
}

NAPI_MODULE_INIT() {
  napi_value function;
  napi_create_function(env, "checksum", NAPI_AUTO_LENGTH, checksum, NULL, &function);
  return function;
}
