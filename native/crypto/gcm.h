#pragma once

#include <memory>

#include "napi/call.h"

struct evp_cipher_ctx_st;  // NOLINT(readability-identifier-naming)

namespace pindown {

// AES-256-GCM under one key, in one direction. lib/common/platform.ts describes it.
class Gcm {
 public:
  static constexpr const char* className = "Gcm";

  static Napi::Function define(Napi::Env env);
  Gcm(const uint8_t* key, bool seals);

 private:
  static napi_value construct(const Call& call);
  napi_value apply(const Call& call);

  std::unique_ptr<evp_cipher_ctx_st, void (*)(evp_cipher_ctx_st*)> context_;
  bool seals_;
};

}  // namespace pindown
