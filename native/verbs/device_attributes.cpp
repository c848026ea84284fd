#include "verbs/device_attributes.h"

#include <string>
#include <string_view>
#include <vector>

#include "napi/failure.h"
#include "verbs/gid_table.h"
#include "verbs/names.h"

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

const char* gidTypeName(GidType type) {
  if (type == GidType::roceV2) return "roce-v2";
  return type == GidType::roceV1 ? "roce-v1" : "ib";
}

const char* transportName(ibv_transport_type transport) {
  if (transport == IBV_TRANSPORT_IB) return "ib";
  return transport == IBV_TRANSPORT_IWARP ? "iwarp" : "other";
}

Napi::Object describeGid(Napi::Env env, const GidEntry& entry) {
  auto gid = Napi::Object::New(env);
  gid.Set("index", entry.index);
  gid.Set("gid", hexGroups(&entry.gid, sizeof entry.gid));
  gid.Set("type", gidTypeName(entry.type));
  if (!entry.netdev.empty()) gid.Set("netdev", entry.netdev);
  return gid;
}

Napi::Object describePort(Napi::Env env, uint32_t number, const ibv_port_attr& attributes,
                          const std::vector<GidEntry>& entries) {
  auto gids = Napi::Array::New(env);
  for (const auto& entry : entries) {
    if (entry.port == number) gids.Set(gids.Length(), describeGid(env, entry));
  }
  auto port = Napi::Object::New(env);
  port.Set("number", number);
  port.Set("state", portStateName(attributes.state));
  port.Set("linkLayer", attributes.link_layer == IBV_LINK_LAYER_ETHERNET ? "ethernet" : "infiniband");
  port.Set("mtu", 128U << static_cast<unsigned>(attributes.active_mtu));
  port.Set("lid", attributes.lid);
  port.Set("maxMessageSize", attributes.max_msg_sz);
  port.Set("gids", gids);
  port.Set("needsGlobalRoute", (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0);
  port.Set("partitionTableLength", attributes.pkey_tbl_len);
  port.Set("speedCode", attributes.active_speed);
  port.Set("widthCode", attributes.active_width);
  return port;
}

Napi::Array describePorts(Napi::Env env, ibv_context* context, uint8_t count) {
  std::vector<ibv_port_attr> attributes(count);
  for (uint32_t index = 0; index < count; index++) {
    checkResult("ibv_query_port",
                ibv_query_port(context, static_cast<uint8_t>(index + 1), &attributes[index]));
  }
  const auto gids = readGids(context, attributes);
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
  device.Set("transport", transportName(context->device->transport_type));
  device.Set("sysfsPath", static_cast<const char*>(context->device->ibdev_path));
  device.Set("verbsPath", static_cast<const char*>(context->device->dev_path));
  device.Set("ports", describePorts(env, context, attributes.phys_port_cnt));
  return device;
}

}  // namespace pindown
