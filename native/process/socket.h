#pragma once

#include "napi/call.h"

// The TCP options and counters that node:net does not offer.
namespace pindown {

napi_value tuneSocket(const Call& call);
napi_value socketActivity(const Call& call);

}  // namespace pindown
