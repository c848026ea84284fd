#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <string>

#include "napi/call.h"
#include "napi/owned.h"
#include "napi/watcher.h"

namespace pindown {

class Device {
 public:
  static constexpr const char* className = "Device";
  static Napi::Function define(Napi::Env env);
  static napi_value names(const Call& call);

  explicit Device(const std::string& name);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  [[nodiscard]] ibv_context* context() const { return context_.get(); }
  // All of the device's completion queues share it, so that they cost one descriptor.
  ibv_comp_channel* channel();

 private:
  static napi_value construct(const Call& call);
  static napi_value close(const Call& call);
  napi_value query(const Call& call);
  napi_value partitionKey(const Call& call);
  napi_value watch(const Call& call);
  napi_value keepAlive(const Call& call);
  void stopWatching();

  Owned<ibv_context, ibv_close_device> context_;
  Owned<ibv_comp_channel, ibv_destroy_comp_channel> channel_;
  std::shared_ptr<Watcher> completions_;
  std::shared_ptr<Watcher> events_;
  bool keepsAlive_ = false;
};

}  // namespace pindown
