#pragma once

#include <napi.h>

#include <exception>
#include <utility>

#include "napi/failure.h"

namespace pindown {

// Calls a `Job`'s `run()` on libuv's thread pool, and then settles a promise with its `result(env)`, or with
// what either threw. Node waits for it before it lets a worker end.
template <typename Job>
class BackgroundJob : public Napi::AsyncWorker {
 public:
  // The arguments are for the job's constructor.
  template <typename... Arguments>
  static napi_value start(napi_env env, const char* name, Arguments&&... arguments) {
    // A queued worker deletes itself.
    auto* worker = new BackgroundJob(env, name, std::forward<Arguments>(arguments)...);
    worker->Queue();
    return worker->deferred_.Promise();
  }

 private:
  template <typename... Arguments>
  BackgroundJob(napi_env env, const char* name, Arguments&&... arguments)
      : Napi::AsyncWorker(env, name), job_{std::forward<Arguments>(arguments)...}, deferred_(env) {}

  void Execute() override {
    try {
      job_.run();
    } catch (...) {
      failure_ = std::current_exception();
    }
  }

  void OnOK() override {
    napi_value result = nullptr;
    try {
      if (failure_) std::rethrow_exception(failure_);
      result = job_.result(Env());
    } catch (...) {
      return deferred_.Reject(caughtError(Env()));
    }
    deferred_.Resolve(result);
  }

  Job job_;
  Napi::Promise::Deferred deferred_;
  std::exception_ptr failure_;
};

}  // namespace pindown
