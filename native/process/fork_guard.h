#pragma once

#include <mutex>

#include "napi/held_bytes.h"

namespace pindown {

// Leaves registered bytes out of the children that `fork` makes while it lives.
//
// Since Linux 5.9, `fork` copies every pinned page for the child, only for `exec` to drop it. Before that, it
// shares them, and the parent's next write parts it from the adapter.
class ForkGuard {
 public:
  explicit ForkGuard(const HeldBytes& bytes);
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();

  // No fork begins until this is released.
  [[nodiscard]] static std::unique_lock<std::mutex> holdOffForks();

 private:
  const HeldBytes& bytes_;
};

}  // namespace pindown
