#pragma once

#include "napi/call.h"

namespace pindown {

bool hasGcm();
napi_value gcmInBackground(const Call& call);

}  // namespace pindown
