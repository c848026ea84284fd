// SHA-256 on the thread pool, of bytes where they lie. Web Crypto would first copy them, and then wipe the
// copy, which takes nearly as long as the hash.

#include "crypto/sha256.h"

#include <array>

#include "napi/background_job.h"
#include "napi/held_bytes.h"

// Node's own OpenSSL, declared as in gcm.cpp.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
struct evp_md_st;
struct engine_st;
#pragma GCC visibility push(default)
[[gnu::weak]] const evp_md_st* EVP_sha256();
[[gnu::weak]] int EVP_Digest(const void* bytes, size_t length, uint8_t* digest, unsigned* digestLength,
                             const evp_md_st* kind, engine_st* engine);
#pragma GCC visibility pop
}
// NOLINTEND(readability-identifier-naming)

namespace pindown {
namespace {

class Sha256Job {
 public:
  explicit Sha256Job(const Call& call) : bytes_(call.argument(0, "bytes")) {}

  void run() {
    if (EVP_Digest == nullptr || EVP_sha256 == nullptr ||
        EVP_Digest(bytes_.data(), bytes_.length(), digest_.data(), nullptr, EVP_sha256(), nullptr) != 1)
      throw CodedError("ERR_RDMA_VERBS", "This runtime's OpenSSL gives addons no SHA-256");
  }

  [[nodiscard]] napi_value result(Napi::Env env) const {
    return Napi::Buffer<uint8_t>::Copy(env, digest_.data(), digest_.size());
  }

 private:
  HeldBytes bytes_;
  std::array<uint8_t, 32> digest_{};
};

}  // namespace

napi_value sha256InBackground(const Call& call) {
  return BackgroundJob<Sha256Job>::start(call.env, "pindown:sha256", call);
}

}  // namespace pindown
