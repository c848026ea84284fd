#pragma once

#include "napi/call.h"

// The checksum table of exposed memory. lib/binding/addon.ts describes these functions.
namespace pindown {

napi_value hashBlocks(const Call& call);
napi_value hashBlocksInBackground(const Call& call);
napi_value checkBlocks(const Call& call);

}  // namespace pindown
