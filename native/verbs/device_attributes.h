#pragma once

#include <infiniband/verbs.h>
#include <napi.h>

namespace pindown {

// The device's limits, ports and GID tables, as `DeviceDetails` in lib/binding/addon.ts.
Napi::Object describeDevice(Napi::Env env, ibv_context* context);

}  // namespace pindown
