// AES-256-GCM from one buffer into another, where node:crypto would allocate each result. The cipher is
// Node's own OpenSSL, which Node exports to addons.

#include "crypto/gcm.h"

#include <endian.h>

#include <climits>
#include <cstring>

#include "napi/wrapper.h"

// Declared here, so that a build needs no headers of OpenSSL. They are weak, so that a runtime that hides
// them still loads the addon.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
struct evp_cipher_st;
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
constexpr size_t tagSize = 16;
constexpr size_t keySize = 32;

[[noreturn]] void failCipher() {
  throw CodedError("ERR_RDMA_CONNECT",
                   "This runtime's OpenSSL gives addons no AES-256-GCM, which `encrypt` needs");
}

// Where `length` bytes begin, once they are known to lie within the buffer.
uint8_t* rangeOf(const Argument& buffer, const Argument& start, size_t length) {
  const auto bytes = buffer.bytes();
  if (length > bytes.length) buffer.refuse("long enough for the message and its tag");
  return bytes.data + start.integer<size_t>(bytes.length - length);
}

}  // namespace

Napi::Function Gcm::define(Napi::Env env) {
  using Self = Wrapper<Gcm>;
  return Self::define<construct>(env, {function<Self::hotMethod<&Gcm::apply>>("apply")});
}

Gcm::Gcm(const uint8_t* key, bool seals)
    : context_(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free), seals_(seals) {
  if (!context_ || EVP_CipherInit_ex(context_.get(), EVP_aes_256_gcm(), nullptr, key, nullptr, seals) != 1)
    failCipher();
}

napi_value Gcm::construct(const Call& call) {
  const auto key = call.argument(0, "key");
  if (key.bytes().length != keySize) key.refuse("32 bytes");
  const bool seals = call.argument(1, "seals").boolean();
  if (EVP_aes_256_gcm == nullptr) failCipher();
  return Wrapper<Gcm>::attach(call.env, call.receiver, std::make_shared<Gcm>(key.bytes().data, seals));
}

napi_value Gcm::apply(const Call& call) {
  const auto length = call.argument(4, "length").integer<size_t>(INT_MAX);
  uint8_t* from =
      rangeOf(call.argument(0, "from"), call.argument(1, "start"), length + (seals_ ? 0 : tagSize));
  uint8_t* to = rangeOf(call.argument(2, "to"), call.argument(3, "at"), length + (seals_ ? tagSize : 0));
  const uint64_t count = htobe64(call.argument(5, "nonce").integer());
  std::array<uint8_t, 12> nonce{};
  std::memcpy(&nonce[nonce.size() - sizeof count], &count, sizeof count);

  auto* context = context_.get();
  int written = 0;
  const bool succeeded = EVP_CipherInit_ex(context, nullptr, nullptr, nullptr, nonce.data(), seals_) == 1 &&
                         (seals_ || EVP_CIPHER_CTX_ctrl(context, setTag, tagSize, from + length) == 1) &&
                         EVP_CipherUpdate(context, to, &written, from, static_cast<int>(length)) == 1 &&
                         EVP_CipherFinal_ex(context, to + length, &written) == 1 &&
                         (!seals_ || EVP_CIPHER_CTX_ctrl(context, getTag, tagSize, to + length) == 1);
  // What could not be sealed must not be sent.
  if (seals_ && !succeeded) failCipher();
  return Napi::Boolean::New(call.env, succeeded);
}

}  // namespace pindown
