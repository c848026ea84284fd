#include "napi/stepper.h"

#include "napi/watcher.h"
#include "napi/wrapper.h"

namespace pindown {

Napi::Function Stepper::define(Napi::Env env) {
  using Self = Wrapper<Stepper>;
  return Self::define<construct>(env, {function<Self::hotMethod<&Stepper::start>>("start"),
                                       function<Self::hotMethod<&Stepper::stop>>("stop")});
}

napi_value Stepper::construct(const Call& call) {
  uv_loop_t* loop = nullptr;
  if (napi_get_uv_event_loop(call.env, &loop) != napi_ok) throw Napi::Error::New(call.env);
  auto stepper = std::make_shared<Stepper>();
  stepper->step_ = Napi::Persistent(call.argument(0, "step").function());
  uv_check_init(loop, &stepper->check_);
  uv_idle_init(loop, &stepper->idle_);
  stepper->check_.data = stepper->idle_.data = stepper.get();
  stepper->self_ = stepper;

  const auto onCleanup = [](napi_async_cleanup_hook_handle, void* data) {
    uv_close(reinterpret_cast<uv_handle_t*>(&static_cast<Stepper*>(data)->check_), onClosed);
    uv_close(reinterpret_cast<uv_handle_t*>(&static_cast<Stepper*>(data)->idle_), onClosed);
  };
  napi_add_async_cleanup_hook(call.env, onCleanup, stepper.get(), &stepper->cleanup_);
  return Wrapper<Stepper>::attach(call.env, call.receiver, stepper);
}

napi_value Stepper::start(const Call& /*call*/) {
  if (uv_is_closing(reinterpret_cast<uv_handle_t*>(&check_)) != 0) return nullptr;
  uv_check_start(&check_, onCheck);
  uv_idle_start(&idle_, [](uv_idle_t*) {});
  return nullptr;
}

napi_value Stepper::stop(const Call& /*call*/) {
  uv_check_stop(&check_);
  uv_idle_stop(&idle_);
  return nullptr;
}

void Stepper::onCheck(uv_check_t* check) noexcept {
  const auto& step = static_cast<Stepper*>(check->data)->step_;
  for (bool again = true; again;) {
    napi_handle_scope scope = nullptr;
    if (napi_open_handle_scope(step.Env(), &scope) != napi_ok) return;
    napi_value result = callFromLoop(step, {});
    if (result == nullptr || napi_get_value_bool(step.Env(), result, &again) != napi_ok) again = false;
    napi_close_handle_scope(step.Env(), scope);
  }
}

void Stepper::onClosed(uv_handle_t* handle) noexcept {
  auto& stepper = *static_cast<Stepper*>(handle->data);
  if (--stepper.openHandles_ > 0) return;
  const auto self = std::move(stepper.self_);
  // Dropped here, since the JavaScript object may be finalized after the environment's references.
  const auto step = std::move(stepper.step_);
  napi_remove_async_cleanup_hook(stepper.cleanup_);
}

}  // namespace pindown
