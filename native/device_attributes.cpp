#include "device_attributes.h"

#include <net/if.h>

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "failure.h"
#include "names.h"

namespace pindown {
namespace {

// Groups of four hexadecimal digits, as sysfs prints GUIDs and GIDs.
std::string hexGroups(const void* data, size_t length) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  for (size_t index = 0; index < length; index++) {
    const unsigned byte = static_cast<const uint8_t*>(data)[index];
    if (index > 0 && index % 2 == 0) text += ':';
    text += {digits[byte / 16], digits[byte % 16]};
  }
  return text;
}

const char* gidTypeName(uint32_t type) {
  if (type == IBV_GID_TYPE_ROCE_V2) return "roce-v2";
  return type == IBV_GID_TYPE_ROCE_V1 ? "roce-v1" : "ib";
}

Napi::Object describeGid(Napi::Env env, const ibv_gid_entry& entry) {
  auto gid = Napi::Object::New(env);
  gid.Set("index", entry.gid_index);
  gid.Set("gid", hexGroups(&entry.gid, sizeof entry.gid));
  gid.Set("type", gidTypeName(entry.gid_type));
  std::array<char, IF_NAMESIZE> netdev{};
  if (entry.ndev_ifindex != 0 && if_indextoname(entry.ndev_ifindex, netdev.data()) != nullptr) {
    gid.Set("netdev", std::string(netdev.data()));
  }
  return gid;
}

Napi::Object describePort(Napi::Env env, uint32_t number, const ibv_port_attr& attributes,
                          const std::vector<ibv_gid_entry>& entries) {
  auto gids = Napi::Array::New(env);
  for (const auto& entry : entries) {
    if (entry.port_num == number) gids.Set(gids.Length(), describeGid(env, entry));
  }
  auto port = Napi::Object::New(env);
  port.Set("number", number);
  port.Set("state", portStateName(attributes.state));
  port.Set("linkLayer", attributes.link_layer == IBV_LINK_LAYER_ETHERNET ? "ethernet" : "infiniband");
  port.Set("mtu", 128U << static_cast<unsigned>(attributes.active_mtu));
  port.Set("lid", attributes.lid);
  port.Set("maxMessageSize", attributes.max_msg_sz);
  port.Set("gids", gids);
  return port;
}

// Only the entries in use, of every port.
std::vector<ibv_gid_entry> readGids(ibv_context* context, size_t capacity) {
  std::vector<ibv_gid_entry> entries(capacity);
  if (capacity == 0) return entries;
  const ssize_t count = ibv_query_gid_table(context, entries.data(), capacity, 0);
  if (count < 0) throw SystemError("ibv_query_gid_table", static_cast<int>(-count));
  entries.resize(static_cast<size_t>(count));
  return entries;
}

Napi::Array describePorts(Napi::Env env, ibv_context* context, uint8_t count) {
  std::vector<ibv_port_attr> attributes(count);
  size_t gidCapacity = 0;
  for (uint32_t index = 0; index < count; index++) {
    checkResult("ibv_query_port",
                ibv_query_port(context, static_cast<uint8_t>(index + 1), &attributes[index]));
    gidCapacity += static_cast<size_t>(attributes[index].gid_tbl_len);
  }
  const auto gids = readGids(context, gidCapacity);
  auto ports = Napi::Array::New(env);
  for (uint32_t index = 0; index < count; index++) {
    ports.Set(index, describePort(env, index + 1, attributes[index], gids));
  }
  return ports;
}

}  // namespace

Napi::Object describeDevice(Napi::Env env, ibv_context* context) {
  ibv_device_attr attributes{};
  checkResult("ibv_query_device", ibv_query_device(context, &attributes));
  auto device = Napi::Object::New(env);
  device.Set("guid", hexGroups(&attributes.node_guid, sizeof attributes.node_guid));
  device.Set("maxWorkRequests", attributes.max_qp_wr);
  device.Set("maxSegments", attributes.max_sge);
  device.Set("maxCompletions", attributes.max_cqe);
  device.Set("maxReadsInitiated", attributes.max_qp_init_rd_atom);
  device.Set("maxReadsServed", attributes.max_qp_rd_atom);
  device.Set("ports", describePorts(env, context, attributes.phys_port_cnt));
  return device;
}

}  // namespace pindown
