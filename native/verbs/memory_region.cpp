#include "verbs/memory_region.h"

#include <atomic>

#include "napi/thread_state.h"
#include "napi/wrapper.h"

namespace pindown {
namespace {

std::atomic<uint64_t> nextId{1};

// libibverbs and the kernel drop this flag where the adapter lacks it.
constexpr unsigned relaxedOrdering = IBV_ACCESS_RELAXED_ORDERING;

unsigned readAccess(const Argument& argument) {
  const auto access = argument.integer<unsigned>(everyAccess | relaxedOrdering);
  if ((access & ~relaxedOrdering) > everyAccess) refuseInteger(access, argument.name, everyAccess);
  return access;
}

napi_value constructEmpty(const Call& call) {
  return call.receiver;
}

}  // namespace

Napi::Function MemoryRegion::define(Napi::Env env) {
  using Self = Wrapper<MemoryRegion>;
  return Self::define<constructEmpty>(
      env, {function<Self::method<&MemoryRegion::deregister>>("deregister"), function<Self::close>("close")});
}

MemoryRegion::MemoryRegion(std::shared_ptr<ProtectionDomain> domain, const Call& call)
    : domain_(std::move(domain)),
      id_(nextId++),
      access_(readAccess(call.argument(1, "access"))),
      bytes_(call.argument(0, "bytes")) {}

void MemoryRegion::pin() {
  handle_.reset(
      checkCreated("ibv_reg_mr", ibv_reg_mr(domain_->handle(), bytes_.data(), bytes_.length(), access_)));
}

napi_value MemoryRegion::deregister(const Call& /*call*/) {
  domain_->removeRegion(id_);
  handle_.reset();
  return nullptr;
}

Napi::Object MemoryRegion::publish(Napi::Env env, const std::shared_ptr<MemoryRegion>& region) {
  auto object = ThreadState::of(env).memoryRegionClass.New({});
  object.DefineProperties({
      constant(env, "id", static_cast<double>(region->id_)),
      constant(env, "remoteKey", region->handle_->rkey),
  });
  region->domain_->addRegion(region->id_, *region->handle_);
  return Wrapper<MemoryRegion>::attach(env, object, region);
}

}  // namespace pindown
