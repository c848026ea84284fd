#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "napi/call.h"

namespace pindown {

// Lends memory to the application as ArrayBuffers of its own, and tells which of them V8 has freed since.
class Loans : public std::enable_shared_from_this<Loans> {
 public:
  static constexpr const char* className = "Loans";
  static Napi::Function define(Napi::Env env);

 private:
  class Loan;

  static napi_value construct(const Call& call);
  napi_value lend(const Call& call);
  napi_value takeReturned(const Call& call);

  // V8 frees buffers on its own threads, and on any worker that one was transferred to.
  std::mutex mutex_;
  std::vector<uint64_t> returned_;
};

}  // namespace pindown
