// AES-256-GCM in place and on libuv's thread pool, neither of which node:crypto offers. The cipher is Node's
// own OpenSSL, which Node exports to addons.

#include "crypto/gcm.h"

#include <climits>
#include <cstring>

#include "napi/background_job.h"
#include "napi/held_bytes.h"
#include "napi/owned.h"

// Declared here, so that a build needs no headers of OpenSSL. They are weak, so that a runtime that hides
// them still loads the addon.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
struct evp_cipher_st;
struct evp_cipher_ctx_st;
struct engine_st;
#pragma GCC visibility push(default)
[[gnu::weak]] const evp_cipher_st* EVP_aes_256_gcm();
[[gnu::weak]] evp_cipher_ctx_st* EVP_CIPHER_CTX_new();
[[gnu::weak]] void EVP_CIPHER_CTX_free(evp_cipher_ctx_st* context);
[[gnu::weak]] int EVP_CIPHER_CTX_ctrl(evp_cipher_ctx_st* context, int type, int length, void* bytes);
[[gnu::weak]] int EVP_CipherInit_ex(evp_cipher_ctx_st* context, const evp_cipher_st* cipher,
                                    engine_st* engine, const uint8_t* key, const uint8_t* nonce,
                                    int encrypts);
[[gnu::weak]] int EVP_CipherUpdate(evp_cipher_ctx_st* context, uint8_t* out, int* outLength,
                                   const uint8_t* in, int length);
[[gnu::weak]] int EVP_CipherFinal_ex(evp_cipher_ctx_st* context, uint8_t* out, int* outLength);
#pragma GCC visibility pop
}
// NOLINTEND(readability-identifier-naming)

namespace pindown {
namespace {

// EVP_CTRL_GCM_GET_TAG and EVP_CTRL_GCM_SET_TAG.
constexpr int getTag = 0x10;
constexpr int setTag = 0x11;
constexpr int tagSize = 16;

template <size_t size>
std::array<uint8_t, size> copyOf(const Argument& argument) {
  const auto bytes = argument.bytes();
  if (bytes.length != size) argument.refuse("of the length that AES-256-GCM takes");
  std::array<uint8_t, size> copy{};
  std::memcpy(copy.data(), bytes.data, size);
  return copy;
}

class Cipher {
 public:
  explicit Cipher(const Call& call)
      : message_(call.argument(0, "message")),
        key_(copyOf<32>(call.argument(1, "key"))),
        nonce_(copyOf<12>(call.argument(2, "nonce"))),
        encrypts_(call.argument(3, "encrypts").boolean()) {
    if (message_.length() < tagSize || message_.length() > INT_MAX)
      throw RangeError("A message must have room for its tag, and be under 2 GiB.");
  }

  void run() {
    const Owned<evp_cipher_ctx_st, EVP_CIPHER_CTX_free> owner(EVP_CIPHER_CTX_new());
    auto* context = owner.get();
    uint8_t* body = message_.data();
    const int length = static_cast<int>(message_.length()) - tagSize;
    uint8_t* tag = body + length;
    int written = 0;
    succeeded_ =
        context != nullptr && message_.inPlace() &&
        EVP_CipherInit_ex(context, EVP_aes_256_gcm(), nullptr, key_.data(), nonce_.data(), encrypts_) == 1 &&
        (encrypts_ || EVP_CIPHER_CTX_ctrl(context, setTag, tagSize, tag) == 1) &&
        EVP_CipherUpdate(context, body, &written, body, length) == 1 && written == length &&
        EVP_CipherFinal_ex(context, tag, &written) == 1 &&
        (!encrypts_ || EVP_CIPHER_CTX_ctrl(context, getTag, tagSize, tag) == 1);
  }

  [[nodiscard]] napi_value result(Napi::Env env) const { return Napi::Boolean::New(env, succeeded_); }

 private:
  HeldBytes message_;
  std::array<uint8_t, 32> key_;
  std::array<uint8_t, 12> nonce_;
  bool encrypts_;
  bool succeeded_ = false;
};

}  // namespace

bool hasGcm() {
  return EVP_aes_256_gcm != nullptr;
}

napi_value gcmInBackground(const Call& call) {
  return BackgroundJob<Cipher>::start(call.env, "pindown:gcm", call);
}

}  // namespace pindown
