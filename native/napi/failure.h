#pragma once

#include <napi.h>

#include <cerrno>
#include <stdexcept>
#include <string>

namespace pindown {

// These need no JavaScript to throw, so they work on any thread and while a worker is ending.

struct TypeError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct RangeError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct CodedError : std::runtime_error {
  CodedError(const char* code, const std::string& message) : std::runtime_error(message), code(code) {}
  const char* code;
};

struct SystemError : std::runtime_error {
  SystemError(const char* call, int number);
  const char* call;
  int number;
};

// For a call that returns an error number. Some providers negate it, and some return -1 and set errno.
void checkResult(const char* call, int result);

// Makes a call that returns null if it fails, and leaves the reason in errno. Broadcom's provider refuses
// arguments without setting it.
template <typename Create>
auto* tryCreate(Create create) {
  errno = 0;
  auto* created = create();
  if (created == nullptr && errno == 0) errno = EINVAL;
  return created;
}

// The same, but throws if it fails.
template <typename Create>
auto* checkCreated(const char* call, Create create) {
  auto* created = tryCreate(create);
  if (created == nullptr) checkResult(call, -1);
  return created;
}

// The exception being handled, as a JavaScript error. Null if the environment can no longer make one.
napi_value caughtError(napi_env env) noexcept;

}  // namespace pindown
