#pragma once

#include "napi/call.h"

namespace pindown {

napi_value findUser(const Call& call);
napi_value findGroup(const Call& call);

}  // namespace pindown
