#pragma once

#include "napi/call.h"

namespace pindown {

napi_value statFiles(const Call& call);
// The same on the calling thread.
napi_value statFilesNow(const Call& call);
napi_value readFiles(const Call& call);
napi_value writeFiles(const Call& call);

}  // namespace pindown
