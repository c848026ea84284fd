#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <memory>

#include "napi/call.h"
#include "napi/owned.h"
#include "verbs/device.h"

namespace pindown {

class CompletionQueue {
 public:
  static constexpr const char* className = "CompletionQueue";
  static Napi::Function define(Napi::Env env);

  CompletionQueue(std::shared_ptr<Device> device, int depth, uint64_t id);

  [[nodiscard]] ibv_cq* handle() const { return handle_.get(); }

 private:
  static napi_value construct(const Call& call);
  napi_value poll(const Call& call);
  napi_value arm(const Call& call);
  // Negative if the provider fails.
  int refill();

  std::shared_ptr<Device> device_;
  // The queue's context points here, which is how its events name it.
  uint64_t id_;
  Owned<ibv_cq, ibv_destroy_cq> handle_;
  // Polled ahead of looking at the caller's array, which an empty poll then never has to do.
  std::array<ibv_wc, 64> batch_{};
  size_t next_ = 0;
  size_t end_ = 0;
};

}  // namespace pindown
