// rdma-core 32 added ibv_query_gid_table. So that earlier versions can compile and load the addon, this
// file looks the function up at run time, and reads sysfs where it is missing.

#include "verbs/gid_table.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <net/if.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "napi/failure.h"

namespace pindown {
namespace {

// The layout of ibv_gid_entry, which earlier headers lack.
struct TableRow {
  ibv_gid gid;
  uint32_t index;
  uint32_t port;
  GidType type;
  uint32_t interfaceIndex;
};

using QueryTable = ssize_t (*)(ibv_context*, TableRow* rows, size_t capacity, uint32_t flags, size_t rowSize);

std::string interfaceName(uint32_t index) {
  std::array<char, IF_NAMESIZE> name{};
  return index != 0 && if_indextoname(index, name.data()) != nullptr ? name.data() : "";
}

std::vector<GidEntry> readTable(QueryTable query, ibv_context* context,
                                const std::vector<ibv_port_attr>& ports) {
  size_t capacity = 0;
  for (const auto& port : ports) capacity += static_cast<size_t>(port.gid_tbl_len);
  if (capacity == 0) return {};
  std::vector<TableRow> rows(capacity);
  const ssize_t count = query(context, rows.data(), capacity, 0, sizeof(TableRow));
  if (count < 0) throw SystemError("ibv_query_gid_table", static_cast<int>(-count));
  rows.resize(static_cast<size_t>(count));
  std::vector<GidEntry> entries;
  entries.reserve(rows.size());
  for (const auto& row : rows) {
    entries.push_back({row.gid, row.index, row.port, row.type, interfaceName(row.interfaceIndex)});
  }
  return entries;
}

// Empty if the entry has no such attribute, which the kernel reports by failing the read.
std::string readAttribute(ibv_context* context, uint32_t port, const char* attribute, uint32_t index) {
  const auto path = std::string(context->device->ibdev_path) + "/ports/" + std::to_string(port) +
                    "/gid_attrs/" + attribute + "/" + std::to_string(index);
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0 && errno == ENOENT) return "";
  if (descriptor < 0) throw SystemError("open", errno);
  std::array<char, 64> buffer{};
  const ssize_t length = read(descriptor, buffer.data(), buffer.size());
  close(descriptor);
  const std::string text(buffer.data(), length > 0 ? static_cast<size_t>(length) : 0);
  return text.substr(0, text.find('\n'));
}

GidType readType(ibv_context* context, uint32_t port, uint32_t index, const ibv_port_attr& attributes) {
  if (attributes.link_layer != IBV_LINK_LAYER_ETHERNET) return GidType::infiniband;
  return readAttribute(context, port, "types", index) == "RoCE v2" ? GidType::roceV2 : GidType::roceV1;
}

std::vector<GidEntry> readOneByOne(ibv_context* context, const std::vector<ibv_port_attr>& ports) {
  std::vector<GidEntry> entries;
  for (uint32_t port = 1; port <= ports.size(); port++) {
    const auto& attributes = ports[port - 1];
    for (uint32_t index = 0; index < static_cast<uint32_t>(attributes.gid_tbl_len); index++) {
      ibv_gid gid{};
      checkResult("ibv_query_gid",
                  ibv_query_gid(context, static_cast<uint8_t>(port), static_cast<int>(index), &gid));
      // An unused entry is all zeros, or on InfiniBand the subnet's prefix alone.
      const bool onEthernet = attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
      if (gid.global.interface_id == 0 && (gid.global.subnet_prefix == 0 || !onEthernet)) continue;
      entries.push_back({gid, index, port, readType(context, port, index, attributes),
                         readAttribute(context, port, "ndevs", index)});
    }
  }
  return entries;
}

}  // namespace

std::vector<GidEntry> readGids(ibv_context* context, const std::vector<ibv_port_attr>& ports) {
  // The header's ibv_query_gid_table is an inline call of this. A preloaded library is searched first.
  static const auto query = reinterpret_cast<QueryTable>(dlsym(RTLD_DEFAULT, "_ibv_query_gid_table"));
  return query != nullptr ? readTable(query, context, ports) : readOneByOne(context, ports);
}

}  // namespace pindown
