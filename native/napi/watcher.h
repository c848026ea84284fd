#pragma once

#include <napi.h>
#include <uv.h>

#include <functional>
#include <initializer_list>
#include <memory>

namespace pindown {

// Calls JavaScript, and then lets its promises and ticks run. What it throws is an uncaught exception, and
// gives null.
napi_value callFromLoop(const Napi::FunctionReference& callback,
                        std::initializer_list<napi_value> values) noexcept;

// Watches one descriptor from the event loop. It owns itself until libuv has let go of its handle.
class Watcher {
 public:
  using Reader = std::function<void(Watcher&)>;

  // Makes the descriptor non-blocking. `read` runs on each turn of the loop while it is readable or broken.
  static std::shared_ptr<Watcher> start(const Napi::Function& callback, int descriptor, Reader read);

  void keepAlive(bool enabled);
  // Once this returns, `read` is not called again and the descriptor may be closed.
  void stop();
  // Calls JavaScript, which may close anything.
  void report(std::initializer_list<napi_value> values) const;
  [[nodiscard]] Napi::Env env() const { return callback_.Env(); }

 private:
  static void onReadable(uv_poll_t* poll, int status, int events) noexcept;
  static void onClosed(uv_handle_t* handle) noexcept;
  uv_handle_t* handle() { return reinterpret_cast<uv_handle_t*>(&poll_); }

  uv_poll_t poll_{};
  Reader read_;
  Napi::FunctionReference callback_;
  napi_async_cleanup_hook_handle cleanup_ = nullptr;
  std::shared_ptr<Watcher> self_;
};

}  // namespace pindown
