#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <string>
#include <vector>

namespace pindown {

// Numbered as the kernel numbers them.
enum class GidType : uint32_t { infiniband, roceV1, roceV2 };

struct GidEntry {
  ibv_gid gid;
  uint32_t index;
  uint32_t port;
  GidType type;
  // Empty if the entry belongs to no network interface that this process can see.
  std::string netdev;
};

// The entries in use, of every port. `ports` holds the attributes of port 1, port 2 and so on.
std::vector<GidEntry> readGids(ibv_context* context, const std::vector<ibv_port_attr>& ports);

}  // namespace pindown
