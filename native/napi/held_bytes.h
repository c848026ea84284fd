#pragma once

#include <memory>

#include "napi/call.h"

namespace pindown {

// The bytes of a Uint8Array, kept in place even if its buffer is detached, transferred or collected.
class HeldBytes {
 public:
  explicit HeldBytes(const Argument& array);
  virtual ~HeldBytes() = default;

  // A new ArrayBuffer over the first `length` bytes, which owns `held`. Unlike Node-API's, it can be
  // transferred.
  // Unless it is `counted`, its size does not bring V8's next collection any nearer.
  static napi_value share(std::unique_ptr<HeldBytes> held, size_t length, bool counted);

  [[nodiscard]] uint8_t* data() const { return span_.data; }
  [[nodiscard]] size_t length() const { return span_.length; }
  // False once Node 22's `transfer(newLength)` has freed the bytes regardless.
  [[nodiscard]] bool inPlace() const;

 private:
  Span<uint8_t> span_;
  std::shared_ptr<void> store_;
};

}  // namespace pindown
