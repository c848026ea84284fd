#pragma once

#include <napi.h>

#include <memory>
#include <string>
#include <vector>

#include "napi/call.h"

namespace pindown {

// Gives a JavaScript object one share of a `Core`, until the object is closed or collected.
//
// Napi::ObjectWrap attaches an object before constructing it, and cannot detach it again in a worker that
// is ending, so a constructor that throws there is freed twice. This attaches only what is complete.
template <typename Core>
class Wrapper {
 public:
  using Share = std::shared_ptr<Core>;
  using Method = napi_value (Core::*)(const Call&);

  template <napi_value (*Construct)(const Call&)>
  static Napi::Function define(Napi::Env env, const std::vector<napi_property_descriptor>& methods) {
    napi_value result = nullptr;
    check(env, napi_define_class(env, Core::className, NAPI_AUTO_LENGTH, entry<construct<Construct>>, nullptr,
                                 methods.size(), methods.data(), &result));
    return {env, result};
  }

  static Napi::Object attach(napi_env env, napi_value object, Share core) {
    auto share = std::make_unique<Share>(std::move(core));
    check(env, napi_wrap(env, object, share.get(), finalize, nullptr, nullptr));
    static_cast<void>(share.release());
    check(env, napi_type_tag_object(env, object, &tag()));
    return {env, object};
  }

  static Share from(const Argument& argument) {
    if (!Napi::Value(argument.env, argument.value).IsObject() ||
        !Napi::Object(argument.env, argument.value).CheckTypeTag(&tag())) {
      argument.refuse((std::string("a ") + Core::className).c_str());
    }
    return open(argument.env, argument.value);
  }

  // Holds the core throughout, since any JavaScript that the method runs may close the object.
  template <Method Body>
  static napi_value method(const Call& call) {
    const Share core = open(call.env, call.receiver);
    return (core.get()->*Body)(call);
  }

  // For a method that runs no JavaScript.
  template <Method Body>
  static napi_value hotMethod(const Call& call) {
    return (open(call.env, call.receiver).get()->*Body)(call);
  }

  // Null if the object was closed already.
  static Share take(const Call& call) { return std::move(shareOf(call.env, call.receiver)); }

  static napi_value close(const Call& call) {
    take(call);
    return nullptr;
  }

 private:
  template <napi_value (*Construct)(const Call&)>
  static napi_value construct(const Call& call) {
    napi_value target = nullptr;
    check(call.env, napi_get_new_target(call.env, call.info, &target));
    if (target == nullptr) throw TypeError(std::string(Core::className) + " must be called with \"new\".");
    return Construct(call);
  }

  // V8 checks the class of a method's receiver, so only arguments need the tag.
  static Share& shareOf(napi_env env, napi_value object) {
    void* share = nullptr;
    check(env, napi_unwrap(env, object, &share));
    return *static_cast<Share*>(share);
  }

  static const Share& open(napi_env env, napi_value object) {
    const Share& share = shareOf(env, object);
    if (!share) throw CodedError("ERR_RDMA_CLOSED", std::string("This ") + Core::className + " is closed.");
    return share;
  }

  // Its own address tells apart both the classes and two copies of the addon.
  static const napi_type_tag& tag() {
    static const napi_type_tag unique{0x70696e646f776e21, reinterpret_cast<uintptr_t>(&unique)};
    return unique;
  }

  static void check(napi_env env, napi_status status) {
    if (status != napi_ok) throw Napi::Error::New(env);
  }

  static void finalize(napi_env /*env*/, void* share, void* /*hint*/) { delete static_cast<Share*>(share); }
};

inline Napi::PropertyDescriptor constant(Napi::Env env, const char* name, double value) {
  return Napi::PropertyDescriptor::Value(name, Napi::Number::New(env, value), napi_enumerable);
}

}  // namespace pindown
