#pragma once

#include "napi/call.h"

namespace pindown {

// Combines each element of `source` into the same element of `target`.
napi_value reduce(const Call& call);

}  // namespace pindown
