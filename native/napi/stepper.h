#pragma once

#include <uv.h>

#include <memory>

#include "napi/call.h"

namespace pindown {

// Calls a function again and again from the event loop, each time once all promises and ticks have been dealt
// with. JavaScript can do that only through `process.nextTick`, which is slow until V8 has compiled it.
class Stepper {
 public:
  static constexpr const char* className = "Stepper";
  static Napi::Function define(Napi::Env env);

 private:
  static napi_value construct(const Call& call);
  napi_value start(const Call& call);
  napi_value stop(const Call& call);
  static void onCheck(uv_check_t* check) noexcept;
  static void onClosed(uv_handle_t* handle) noexcept;

  // The first runs the steps, after the loop has looked for input. The second keeps the loop from sleeping.
  uv_check_t check_{};
  uv_idle_t idle_{};
  int openHandles_ = 2;
  Napi::FunctionReference step_;
  napi_async_cleanup_hook_handle cleanup_ = nullptr;
  // It owns itself until its thread ends, and libuv has let go of its handles.
  std::shared_ptr<Stepper> self_;
};

}  // namespace pindown
