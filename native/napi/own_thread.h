#pragma once

#include <napi.h>

#include <functional>

namespace pindown {

// Runs `work` on a thread of its own, and returns a promise of its end. It is for calls that sleep in the
// kernel: a few of those would fill libuv's pool, and stall the application's files and DNS.
// What `work` holds is released on the calling thread, before the promise settles.
napi_value runOnOwnThread(Napi::Env env, std::function<void()> work);

}  // namespace pindown
