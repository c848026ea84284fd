#pragma once

#include "call.h"

namespace pindown {

napi_value checksum(const Call& call);

}  // namespace pindown
