#include "napi/call.h"

#include <cstdio>

namespace pindown {

void refuseInteger(double value, const char* name, uint64_t most) {
  std::array<char, 32> shown{};
  static_cast<void>(std::snprintf(shown.data(), shown.size(), "%.16g", value));
  throw RangeError(std::string("\"") + name + "\" must be an integer from 0 to " + std::to_string(most) +
                   ", but is " + shown.data() + ".");
}

bool Argument::boolean() const {
  bool result = false;
  if (napi_get_value_bool(env, value, &result) != napi_ok) refuse("true or false");
  return result;
}

std::string Argument::text() const {
  if (!Napi::Value(env, value).IsString()) refuse("a string");
  return Napi::String(env, value);
}

Napi::Function Argument::function() const {
  if (!Napi::Value(env, value).IsFunction()) refuse("a function");
  return {env, value};
}

bool Argument::isUndefined() const {
  return Napi::Value(env, value).IsUndefined();
}

std::vector<napi_value> Argument::elements() const {
  if (!Napi::Value(env, value).IsArray()) refuse("an array");
  const Napi::Array array(env, value);
  std::vector<napi_value> values(array.Length());
  for (uint32_t index = 0; index < values.size(); index++) values[index] = array.Get(index);
  return values;
}

Argument Argument::field(const char* key) const {
  if (!Napi::Value(env, value).IsObject()) refuse("an object");
  return {env, Napi::Object(env, value).Get(key), key};
}

void Argument::refuse(const char* expected) const {
  throw TypeError(std::string("\"") + name + "\" must be " + expected + ".");
}

}  // namespace pindown
