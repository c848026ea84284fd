#include "verbs/device.h"

#include <endian.h>

#include <cerrno>

#include "napi/wrapper.h"
#include "verbs/device_attributes.h"
#include "verbs/device_events.h"

namespace pindown {
namespace {

class DeviceList {
 public:
  DeviceList() : devices_(ibv_get_device_list(&count_)) {
    // ENOSYS is how a kernel without RDMA answers.
    if (!devices_ && errno != ENOSYS) throw SystemError("ibv_get_device_list", errno);
  }

  [[nodiscard]] ibv_device** begin() const { return devices_.get(); }
  [[nodiscard]] ibv_device** end() const { return devices_ ? begin() + count_ : nullptr; }

 private:
  int count_ = 0;
  Owned<ibv_device*, ibv_free_device_list> devices_;
};

ibv_context* openDevice(const std::string& name) {
  for (ibv_device* device : DeviceList()) {
    if (name == ibv_get_device_name(device))
      return checkCreated("ibv_open_device", [&] { return ibv_open_device(device); });
  }
  throw SystemError("ibv_open_device", ENODEV);
}

}  // namespace

Napi::Function Device::define(Napi::Env env) {
  using Self = Wrapper<Device>;
  return Self::define<construct>(env, {
                                          function<Self::method<&Device::query>>("query"),
                                          function<Self::method<&Device::partitionKey>>("partitionKey"),
                                          function<Self::method<&Device::watch>>("watch"),
                                          function<Self::hotMethod<&Device::keepAlive>>("keepAlive"),
                                          function<close>("close"),
                                      });
}

napi_value Device::names(const Call& call) {
  auto names = Napi::Array::New(call.env);
  for (ibv_device* device : DeviceList()) names.Set(names.Length(), ibv_get_device_name(device));
  return names;
}

Device::Device(const std::string& name) : context_(openDevice(name)) {}

Device::~Device() {
  stopWatching();
  // A reset device refuses to destroy its queues, and libibverbs would keep the channel's descriptor for
  // them.
  if (channel_) channel_->refcnt = 0;
}

ibv_comp_channel* Device::channel() {
  if (!channel_)
    channel_.reset(
        checkCreated("ibv_create_comp_channel", [&] { return ibv_create_comp_channel(context()); }));
  return channel_.get();
}

napi_value Device::construct(const Call& call) {
  const auto name = call.argument(0, "name").text();
  return Wrapper<Device>::attach(call.env, call.receiver, std::make_shared<Device>(name));
}

napi_value Device::close(const Call& call) {
  // Children may keep the device open, but its callbacks end here.
  if (const auto device = Wrapper<Device>::take(call)) device->stopWatching();
  return nullptr;
}

napi_value Device::query(const Call& call) {
  return describeDevice(call.env, context_.get());
}

napi_value Device::partitionKey(const Call& call) {
  const auto port = call.argument(0, "port").integer<uint8_t>(UINT8_MAX);
  const auto index = call.argument(1, "index").integer<int>(UINT16_MAX);
  uint16_t key = 0;
  checkResult("ibv_query_pkey", ibv_query_pkey(context(), port, index, &key));
  return Napi::Number::New(call.env, be16toh(key));
}

napi_value Device::watch(const Call& call) {
  const auto onCompletion = call.argument(0, "onCompletion").function();
  const auto onEvent = call.argument(1, "onEvent").function();
  stopWatching();
  completions_ = watchCompletions(channel(), onCompletion);
  completions_->keepAlive(keepsAlive_);
  events_ = watchEvents(context(), onEvent);
  return nullptr;
}

napi_value Device::keepAlive(const Call& call) {
  keepsAlive_ = call.argument(0, "enabled").boolean();
  if (completions_) completions_->keepAlive(keepsAlive_);
  return nullptr;
}

void Device::stopWatching() {
  if (completions_) completions_->stop();
  if (events_) events_->stop();
}

}  // namespace pindown
