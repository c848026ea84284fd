#include "verbs/protection_domain.h"

#include <string>

#include "napi/background_job.h"
#include "napi/wrapper.h"
#include "verbs/memory_region.h"

namespace pindown {
namespace {

[[noreturn]] void refuseRange(uint64_t regionId, uint64_t offset, uint32_t length,
                              const std::string& reason) {
  throw CodedError("ERR_RDMA_UNREGISTERED", "Bytes " + std::to_string(offset) + " to " +
                                                std::to_string(offset + length) + " of region " +
                                                std::to_string(regionId) + " are not registered: " + reason +
                                                ". Nothing was posted.");
}

struct Registration {
  void run() const { region->pin(); }
  [[nodiscard]] napi_value result(Napi::Env env) const { return MemoryRegion::publish(env, region); }

  std::shared_ptr<MemoryRegion> region;
};

}  // namespace

Napi::Function ProtectionDomain::define(Napi::Env env) {
  using Self = Wrapper<ProtectionDomain>;
  return Self::define<construct>(
      env, {
               function<Self::method<&ProtectionDomain::registerNow>>("register"),
               function<Self::method<&ProtectionDomain::registerInBackground>>("registerInBackground"),
               function<Self::close>("close"),
           });
}

ProtectionDomain::ProtectionDomain(std::shared_ptr<Device> device)
    : device_(std::move(device)),
      handle_(checkCreated("ibv_alloc_pd", [&] { return ibv_alloc_pd(device_->context()); })) {}

ibv_sge ProtectionDomain::segment(uint64_t regionId, uint64_t offset, uint32_t length) const {
  const auto found = regions_.find(regionId);
  if (found == regions_.end()) {
    refuseRange(regionId, offset, length, "the region is closed, or belongs to another protection domain");
  }
  const Range& region = found->second;
  if (offset > region.length || length > region.length - offset) {
    refuseRange(regionId, offset, length, "the region has " + std::to_string(region.length) + " bytes");
  }
  return {region.address + offset, length, region.key};
}

napi_value ProtectionDomain::construct(const Call& call) {
  auto device = Wrapper<Device>::from(call.argument(0, "device"));
  return Wrapper<ProtectionDomain>::attach(call.env, call.receiver,
                                           std::make_shared<ProtectionDomain>(std::move(device)));
}

napi_value ProtectionDomain::registerNow(const Call& call) {
  auto region = std::make_shared<MemoryRegion>(shared_from_this(), call);
  region->pin();
  return MemoryRegion::publish(call.env, region);
}

napi_value ProtectionDomain::registerInBackground(const Call& call) {
  return BackgroundJob<Registration>::start(call.env, "pindown:register",
                                            std::make_shared<MemoryRegion>(shared_from_this(), call));
}

}  // namespace pindown
