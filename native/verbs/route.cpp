#include "verbs/route.h"

#include <arpa/inet.h>

namespace pindown {
namespace {

constexpr uint32_t max24Bits = 0xffffff;
// The code for 0.16 ms: how long a sender waits after finding no receive posted.
constexpr uint8_t receiverNotReadyDelay = 8;
// RoCE v2 sends this as the IP time to live, so it must allow for routers.
constexpr uint8_t hopLimit = 255;

ibv_mtu readMtu(const Argument& mtu) {
  const auto bytes = mtu.integer();
  for (const auto code : {IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096}) {
    if (bytes == 128U << static_cast<unsigned>(code)) return code;
  }
  throw RangeError("\"mtu\" must be 256, 512, 1024, 2048 or 4096, but is " + std::to_string(bytes) + ".");
}

ibv_ah_attr readAddress(const Argument& route, uint8_t port) {
  ibv_ah_attr address{};
  address.port_num = port;
  address.dlid = route.field("remoteLid").integer<uint16_t>(UINT16_MAX);
  address.sl = route.field("serviceLevel").integer<uint8_t>(15);
  const auto gid = route.field("remoteGid");
  if (gid.isUndefined()) return address;

  if (inet_pton(AF_INET6, gid.text().c_str(), &address.grh.dgid) != 1)
    gid.refuse("written as an IPv6 address");
  address.is_global = 1;
  address.grh.hop_limit = hopLimit;
  address.grh.sgid_index = route.field("gidIndex").integer<uint8_t>(UINT8_MAX);
  address.grh.traffic_class = route.field("trafficClass").integer<uint8_t>(UINT8_MAX);
  return address;
}

}  // namespace

ibv_qp_attr readRoute(const Argument& route, uint8_t port) {
  ibv_qp_attr attributes{};
  attributes.ah_attr = readAddress(route, port);
  attributes.path_mtu = readMtu(route.field("mtu"));
  attributes.dest_qp_num = route.field("remoteNumber").integer<uint32_t>(max24Bits);
  attributes.rq_psn = route.field("remoteSequence").integer<uint32_t>(max24Bits);
  attributes.sq_psn = route.field("localSequence").integer<uint32_t>(max24Bits);
  attributes.max_dest_rd_atomic = route.field("readsServed").integer<uint8_t>(UINT8_MAX);
  attributes.max_rd_atomic = route.field("readsInitiated").integer<uint8_t>(UINT8_MAX);
  attributes.min_rnr_timer = receiverNotReadyDelay;
  attributes.timeout = route.field("timeout").integer<uint8_t>(31);
  attributes.retry_cnt = route.field("retryCount").integer<uint8_t>(7);
  attributes.rnr_retry = route.field("rnrRetry").integer<uint8_t>(7);
  return attributes;
}

}  // namespace pindown
