#pragma once

#include <napi.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "napi/failure.h"

namespace pindown {

constexpr uint64_t maxSafeInteger = (uint64_t{1} << 53U) - 1;

[[noreturn]] void refuseInteger(double value, const char* name, uint64_t most);

inline uint64_t checkInteger(double value, const char* name, uint64_t most = maxSafeInteger) {
  // NaN fails the first comparison, so the conversion is always defined.
  if (value >= 0 && value <= static_cast<double>(most)) {
    const auto integer = static_cast<int64_t>(value);
    if (static_cast<double>(integer) == value) return static_cast<uint64_t>(integer);
  }
  refuseInteger(value, name, most);
}

// Valid only until JavaScript next runs.
template <typename Element>
struct Span {
  Element* data;
  size_t length;
};

// One value from JavaScript, with checked conversions.
class Argument {
 public:
  Argument(napi_env env, napi_value value, const char* name) : env(env), value(value), name(name) {}

  [[nodiscard]] double number() const {
    double result = 0;
    if (napi_get_value_double(env, value, &result) != napi_ok) refuse("a number");
    return result;
  }

  template <typename Integer = uint64_t>
  [[nodiscard]] Integer integer(uint64_t most = maxSafeInteger) const {
    return static_cast<Integer>(checkInteger(number(), name, most));
  }

  [[nodiscard]] Span<uint8_t> bytes() const { return span<uint8_t>(napi_uint8_array, "a Uint8Array"); }
  [[nodiscard]] Span<double> cells() const { return span<double>(napi_float64_array, "a Float64Array"); }
  [[nodiscard]] bool boolean() const;
  [[nodiscard]] std::string text() const;
  [[nodiscard]] Napi::Function function() const;
  [[nodiscard]] bool isUndefined() const;
  // These may run a getter, which may close or free anything. So call them before taking any address.
  [[nodiscard]] std::vector<napi_value> elements() const;
  [[nodiscard]] Argument field(const char* key) const;
  [[noreturn]] void refuse(const char* expected) const;

  napi_env env;
  napi_value value;
  const char* name;

 private:
  template <typename Element>
  Span<Element> span(napi_typedarray_type expected, const char* description) const {
    napi_typedarray_type type = napi_int8_array;
    size_t length = 0;
    void* data = nullptr;
    const auto status = napi_get_typedarray_info(env, value, &type, &length, &data, nullptr, nullptr);
    if (status != napi_ok || type != expected) refuse(description);
    return {static_cast<Element*>(data), length};
  }
};

// A call from JavaScript. Unlike Napi::CallbackInfo, it never allocates.
class Call {
 public:
  Call(napi_env env, napi_callback_info info) : env(env), info(info) {
    size_t count = values_.size();
    napi_get_cb_info(env, info, &count, values_.data(), &receiver, &data);
  }

  [[nodiscard]] Argument argument(size_t index, const char* name) const {
    return {env, values_[index], name};
  }

  napi_env env;
  napi_callback_info info;
  napi_value receiver = nullptr;
  // What the function was bound to, if anything.
  void* data = nullptr;

 private:
  std::array<napi_value, 6> values_{};
};

// Every call from JavaScript enters here, so no C++ exception reaches Node. A null result is `undefined`.
template <napi_value (*Body)(const Call&)>
napi_value entry(napi_env env, napi_callback_info info) noexcept {
  try {
    return Body(Call(env, info));
  } catch (...) {
    napi_throw(env, caughtError(env));
    return nullptr;
  }
}

template <napi_value (*Body)(const Call&)>
napi_property_descriptor function(const char* name) {
  return {name, nullptr, entry<Body>, nullptr, nullptr, nullptr, napi_default_jsproperty, nullptr};
}

}  // namespace pindown
