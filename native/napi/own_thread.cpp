#include "napi/own_thread.h"

#include <exception>
#include <memory>
#include <system_error>
#include <thread>

#include "napi/failure.h"

namespace pindown {
namespace {

struct Task {
  std::function<void()> work;
  napi_deferred deferred = nullptr;
  napi_threadsafe_function ending = nullptr;
  std::exception_ptr failure;
  std::thread thread;
};

void run(Task* task) noexcept {
  try {
    task->work();
  } catch (...) {
    task->failure = std::current_exception();
  }
  napi_release_threadsafe_function(task->ending, napi_tsfn_release);
}

// Node also calls this when a worker ends. It then waits for the thread, and settling does nothing.
void finish(napi_env env, void* data, void* /*hint*/) noexcept {
  const std::unique_ptr<Task> task(static_cast<Task*>(data));
  if (task->thread.joinable()) task->thread.join();
  task->work = nullptr;
  try {
    if (task->failure) std::rethrow_exception(task->failure);
    napi_value result = nullptr;
    napi_get_undefined(env, &result);
    napi_resolve_deferred(env, task->deferred, result);
  } catch (...) {
    napi_reject_deferred(env, task->deferred, caughtError(env));
  }
}

}  // namespace

napi_value runOnOwnThread(Napi::Env env, std::function<void()> work) {
  auto owned = std::make_unique<Task>();
  owned->work = std::move(work);
  napi_value promise = nullptr;
  // The function is never called. Releasing it is what brings `finish` to this thread.
  const auto neverCalled = [](napi_env, napi_value, void*, void*) {};
  if (napi_create_promise(env, &owned->deferred, &promise) != napi_ok ||
      napi_create_threadsafe_function(env, nullptr, nullptr, Napi::String::New(env, "pindown:connect"), 0, 1,
                                      owned.get(), finish, nullptr, neverCalled, &owned->ending) != napi_ok) {
    throw Napi::Error::New(env);
  }
  Task* task = owned.release();
  try {
    task->thread = std::thread(run, task);
  } catch (const std::system_error&) {
    // At the limit on threads, blocking is better than failing.
    run(task);
  }
  return promise;
}

}  // namespace pindown
