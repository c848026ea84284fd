#pragma once

#include <sys/stat.h>

#include <cstdint>

#include "napi/call.h"

namespace pindown {

enum class Writer : uint8_t { none, some, unknown };

// Whether any process has this file open or mapped for writing. If one may, this also waits for a write that
// is under way: that set the file's time when it began, so nothing else would show it.
Writer writerOf(int descriptor, const struct stat& status);

napi_value findWriter(const Call& call);

}  // namespace pindown
