#pragma once

#include "napi/call.h"

// What the kernel says of this process's limits and memory. These use system calls alone, so they work with
// no descriptor to spare and without /proc.

namespace pindown {

napi_value memoryLimits(const Call& call);
napi_value descriptorLimit(const Call& call);
napi_value prepareToWrite(const Call& call);
napi_value preferHugePages(const Call& call);
napi_value discardPages(const Call& call);

}  // namespace pindown
