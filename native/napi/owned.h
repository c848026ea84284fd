#pragma once

#include <memory>

namespace pindown {

// A release can fail only once the device has been removed, and then the kernel has let go already.
template <auto Release>
struct Releaser {
  template <typename Resource>
  void operator()(Resource* resource) const {
    Release(resource);
  }
};

template <typename Resource, auto Release>
using Owned = std::unique_ptr<Resource, Releaser<Release>>;

}  // namespace pindown
