#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <unordered_map>

#include "napi/call.h"
#include "napi/owned.h"
#include "verbs/device.h"

namespace pindown {

class ProtectionDomain : public std::enable_shared_from_this<ProtectionDomain> {
 public:
  static constexpr const char* className = "ProtectionDomain";
  static Napi::Function define(Napi::Env env);

  explicit ProtectionDomain(std::shared_ptr<Device> device);

  [[nodiscard]] ibv_pd* handle() const { return handle_.get(); }
  void addRegion(uint64_t id, const ibv_mr& region) {
    regions_.emplace(id, Range{reinterpret_cast<uintptr_t>(region.addr), region.length, region.lkey});
  }
  void removeRegion(uint64_t id) { regions_.erase(id); }
  // Throws unless the range lies wholly inside a live region of this domain.
  [[nodiscard]] ibv_sge segment(uint64_t regionId, uint64_t offset, uint32_t length) const;

 private:
  // A copy of a region's fields, which saves each lookup a cache miss.
  struct Range {
    uintptr_t address;
    size_t length;
    uint32_t key;
  };

  static napi_value construct(const Call& call);
  napi_value registerNow(const Call& call);
  napi_value registerInBackground(const Call& call);

  std::shared_ptr<Device> device_;
  Owned<ibv_pd, ibv_dealloc_pd> handle_;
  std::unordered_map<uint64_t, Range> regions_;
};

}  // namespace pindown
