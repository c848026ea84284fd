#include "process/socket.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <climits>

namespace pindown {
namespace {

// The most that Linux allows. It ignores the count while a user timeout is set, so that timeout decides.
constexpr int keepaliveProbes = 127;

void setOption(int descriptor, int level, int name, int value) {
  checkResult("setsockopt", setsockopt(descriptor, level, name, &value, sizeof value));
}

}  // namespace

napi_value tuneSocket(const Call& call) {
  const auto descriptor = call.argument(0, "descriptor").integer<int>(INT_MAX);
  const auto idleSeconds = call.argument(1, "idleSeconds").integer<int>(INT16_MAX);
  const auto userTimeout = call.argument(2, "userTimeout").integer<int>(INT_MAX);
  setOption(descriptor, IPPROTO_TCP, TCP_KEEPIDLE, idleSeconds);
  setOption(descriptor, IPPROTO_TCP, TCP_KEEPINTVL, 1);
  setOption(descriptor, IPPROTO_TCP, TCP_KEEPCNT, keepaliveProbes);
  setOption(descriptor, IPPROTO_TCP, TCP_USER_TIMEOUT, userTimeout);
  setOption(descriptor, SOL_SOCKET, SO_KEEPALIVE, 1);
  return nullptr;
}

napi_value socketActivity(const Call& call) {
  const auto descriptor = call.argument(0, "descriptor").integer<int>(INT_MAX);
  tcp_info info{};
  socklen_t size = sizeof info;
  checkResult("getsockopt", getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &size));
  auto activity = Napi::Object::New(call.env);
  // Data that acknowledges nothing new moves only the second of these.
  activity.Set("silence", std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv));
  activity.Set("segments", info.tcpi_segs_in);
  return activity;
}

}  // namespace pindown
