#pragma once

#include <infiniband/verbs.h>

#include "napi/call.h"

namespace pindown {

// Reads a `QueuePairRoute` of lib/binding/addon.ts into the attributes for both steps of connecting.
ibv_qp_attr readRoute(const Argument& route, uint8_t port);

}  // namespace pindown
