#pragma once

#include "napi/call.h"

namespace pindown {

// Gives the `NativePacketCalls` of lib/binding/addon.ts for a queue pair and an epoch. A small message's time
// goes mostly on crossing into the addon, so these hash and post in one crossing, and take only numbers.
napi_value packetCalls(const Call& call);

}  // namespace pindown
