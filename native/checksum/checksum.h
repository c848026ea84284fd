#pragma once

#include "checksum/hash_threads.h"
#include "napi/call.h"

namespace pindown {

uint64_t checksumOf(const uint8_t* data, size_t length, uint64_t number, uint64_t offset);
napi_value checksum(const Call& call);

// Checksums of several chunks at once.
class ChecksumThreads {
 public:
  static constexpr const char* className = "ChecksumThreads";
  static Napi::Function define(Napi::Env env);

  explicit ChecksumThreads(size_t count);

 private:
  static napi_value construct(const Call& call);
  napi_value checksums(const Call& call);

  HashThreads threads_;
};

}  // namespace pindown
