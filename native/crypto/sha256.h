#pragma once

#include "napi/call.h"

namespace pindown {

napi_value sha256InBackground(const Call& call);

}  // namespace pindown
