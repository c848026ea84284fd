#pragma once

#include <napi.h>

#include "process/pinned_count.h"

namespace pindown {

// What the main thread and each worker have to themselves.
struct ThreadState {
  static ThreadState& of(Napi::Env env) { return *env.GetInstanceData<ThreadState>(); }

  Napi::FunctionReference memoryRegionClass;
  PinnedCount pinned;
};

}  // namespace pindown
