#include "napi/watcher.h"

#include "napi/failure.h"

namespace pindown {

napi_value callFromLoop(const Napi::FunctionReference& callback,
                        std::initializer_list<napi_value> values) noexcept {
  napi_env env = callback.Env();
  napi_value global = nullptr;
  napi_value function = nullptr;
  napi_value result = nullptr;
  if (napi_get_global(env, &global) == napi_ok &&
      napi_get_reference_value(env, callback, &function) == napi_ok &&
      napi_make_callback(env, nullptr, global, function, values.size(), values.begin(), &result) == napi_ok) {
    return result;
  }
  bool threw = false;
  if (napi_is_exception_pending(env, &threw) == napi_ok && threw) {
    napi_get_and_clear_last_exception(env, &result);
    napi_fatal_exception(env, result);
  }
  return nullptr;
}

std::shared_ptr<Watcher> Watcher::start(const Napi::Function& callback, int descriptor, Reader read) {
  const Napi::Env env = callback.Env();
  uv_loop_t* loop = nullptr;
  if (napi_get_uv_event_loop(env, &loop) != napi_ok) throw Napi::Error::New(env);

  auto watcher = std::make_shared<Watcher>();
  watcher->read_ = std::move(read);
  watcher->callback_ = Napi::Persistent(callback);
  checkResult("uv_poll_init", -uv_poll_init(loop, &watcher->poll_, descriptor));
  watcher->poll_.data = watcher.get();
  watcher->self_ = watcher;

  // An ending worker aborts the process if its loop still has a handle, so it must wait for this one.
  const auto onCleanup = [](napi_async_cleanup_hook_handle, void* data) {
    static_cast<Watcher*>(data)->stop();
  };
  napi_add_async_cleanup_hook(env, onCleanup, watcher.get(), &watcher->cleanup_);
  watcher->keepAlive(false);
  uv_poll_start(&watcher->poll_, UV_READABLE, onReadable);
  return watcher;
}

void Watcher::keepAlive(bool enabled) {
  if (enabled) {
    uv_ref(handle());
  } else {
    uv_unref(handle());
  }
}

void Watcher::stop() {
  if (uv_is_closing(handle()) == 0) uv_close(handle(), onClosed);
}

void Watcher::report(std::initializer_list<napi_value> values) const {
  callFromLoop(callback_, values);
}

void Watcher::onReadable(uv_poll_t* poll, int /*status*/, int /*events*/) noexcept {
  auto& watcher = *static_cast<Watcher*>(poll->data);
  napi_handle_scope scope = nullptr;
  if (napi_open_handle_scope(watcher.env(), &scope) != napi_ok) return;
  try {
    watcher.read_(watcher);
  } catch (...) {
    napi_fatal_exception(watcher.env(), caughtError(watcher.env()));
  }
  napi_close_handle_scope(watcher.env(), scope);
}

void Watcher::onClosed(uv_handle_t* handle) noexcept {
  const auto watcher = std::move(static_cast<Watcher*>(handle->data)->self_);
  // Dropped here, since the device may hold the watcher for longer than the environment lasts.
  const auto callback = std::move(watcher->callback_);
  napi_remove_async_cleanup_hook(watcher->cleanup_);
}

}  // namespace pindown
