#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "napi/call.h"
#include "napi/held_bytes.h"
#include "napi/owned.h"
#include "process/fork_guard.h"
#include "verbs/protection_domain.h"

namespace pindown {

constexpr unsigned everyAccess =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

// Made in three steps, of which only `pin` is slow, and only `pin` may run on another thread.
class MemoryRegion {
 public:
  static constexpr const char* className = "MemoryRegion";
  static Napi::Function define(Napi::Env env);

  // Takes the bytes and the access flags from the call.
  MemoryRegion(std::shared_ptr<ProtectionDomain> domain, const Call& call);
  MemoryRegion(const MemoryRegion&) = delete;
  MemoryRegion& operator=(const MemoryRegion&) = delete;
  ~MemoryRegion() { domain_->removeRegion(id_); }

  void pin();
  // Lets work requests name the region, and gives it a JavaScript object.
  static Napi::Object publish(Napi::Env env, const std::shared_ptr<MemoryRegion>& region);

 private:
  napi_value deregister(const Call& call);

  std::shared_ptr<ProtectionDomain> domain_;
  uint64_t id_;
  unsigned access_;
  HeldBytes bytes_;
  ForkGuard forkGuard_{bytes_};
  // Last, so that the adapter lets go of the bytes before they are freed.
  Owned<ibv_mr, ibv_dereg_mr> handle_;
};

}  // namespace pindown
