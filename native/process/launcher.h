#pragma once

#include <napi.h>

#include <memory>

#include "napi/call.h"

// What node:net cannot do to reach the launcher that started this process.
namespace pindown {

// A copy of a descriptor of another process, which must be one that this process may trace.
napi_value copyDescriptor(const Call& call);

// A session with Open MPI's daemon on this host, through a libpmix that is loaded for it.
class Pmix {
 public:
  static constexpr const char* className = "Pmix";
  static Napi::Function define(Napi::Env env);

  explicit Pmix(const std::string& path);
  Pmix(const Pmix&) = delete;
  Pmix(Pmix&&) = delete;
  Pmix& operator=(const Pmix&) = delete;
  Pmix& operator=(Pmix&&) = delete;
  ~Pmix();

 private:
  static napi_value construct(const Call& call);
  napi_value publish(const Call& call);
  napi_value lookUp(const Call& call);

  struct Calls;
  std::unique_ptr<Calls> calls_;
};

}  // namespace pindown
