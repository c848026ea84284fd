#include "napi/failure.h"

#include <uv.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace pindown {
namespace {

std::string errorName(int number) {
  std::array<char, 64> name{};
  return uv_err_name_r(-number, name.data(), name.size());
}

Napi::Value translateCaught(Napi::Env env) {
  try {
    throw;
  } catch (const Napi::Error& error) {
    return error.Value();
  } catch (const TypeError& error) {
    return Napi::TypeError::New(env, error.what()).Value();
  } catch (const RangeError& error) {
    return Napi::RangeError::New(env, error.what()).Value();
  } catch (const CodedError& error) {
    auto object = Napi::Error::New(env, error.what()).Value();
    object.Set("code", error.code);
    return object;
  } catch (const SystemError& error) {
    auto object = Napi::Error::New(env, error.what()).Value();
    object.Set("code", errorName(error.number));
    object.Set("errno", -error.number);
    object.Set("syscall", error.call);
    return object;
  } catch (const std::exception& error) {
    return Napi::Error::New(env, error.what()).Value();
  }
}

}  // namespace

SystemError::SystemError(const char* call, int number)
    : std::runtime_error(std::string(call) + " failed with " + errorName(number) + " (" +
                         std::generic_category().message(number) + ")"),
      call(call),
      number(number) {}

void checkResult(const char* call, int result) {
  if (result != 0) throw SystemError(call, result == -1 ? errno : std::abs(result));
}

napi_value caughtError(napi_env env) noexcept {
  try {
    return translateCaught(env);
  } catch (...) {
    return nullptr;
  }
}

}  // namespace pindown
