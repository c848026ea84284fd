#include "background_registration.h"

namespace pindown {

void BackgroundRegistration::start(Napi::Promise::Deferred deferred, std::shared_ptr<MemoryRegion> region) {
  // A queued worker deletes itself.
  (new BackgroundRegistration(deferred, std::move(region)))->Queue();
}

BackgroundRegistration::BackgroundRegistration(Napi::Promise::Deferred deferred,
                                               std::shared_ptr<MemoryRegion> region)
    : Napi::AsyncWorker(deferred.Env(), "pindown:register"),
      deferred_(deferred),
      region_(std::move(region)) {}

void BackgroundRegistration::Execute() {
  try {
    region_->pin();
  } catch (...) {
    failure_ = std::current_exception();
  }
}

void BackgroundRegistration::OnOK() {
  Napi::Object object;
  try {
    if (failure_) std::rethrow_exception(failure_);
    object = MemoryRegion::publish(Env(), region_);
  } catch (...) {
    return deferred_.Reject(caughtError(Env()));
  }
  deferred_.Resolve(object);
}

}  // namespace pindown
