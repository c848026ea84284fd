#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "napi/watcher.h"

namespace pindown {

// Each reads one event per turn of the loop, so a busy device cannot starve timers. Each acknowledges it
// before calling JavaScript, because destroying an object blocks until its events are acknowledged.

std::shared_ptr<Watcher> watchCompletions(ibv_comp_channel* channel, const Napi::Function& onCompletion);
std::shared_ptr<Watcher> watchEvents(ibv_context* context, const Napi::Function& onEvent);

}  // namespace pindown
