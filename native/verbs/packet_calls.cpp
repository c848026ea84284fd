#include "verbs/packet_calls.h"

#include <endian.h>

#include <cstring>
#include <memory>

#include "checksum/checksum.h"
#include "napi/wrapper.h"
#include "verbs/queue_pair.h"

namespace pindown {
namespace {

// What each function is bound to. It does not keep the pair open.
struct Target {
  std::weak_ptr<QueuePair> pair;
  uint64_t epoch;
};

// The packet that a call's first four arguments describe. It begins with the checksum of the rest.
class Packet {
 public:
  explicit Packet(const Call& call) : pair(static_cast<const Target*>(call.data)->pair.lock()) {
    if (!pair) throw CodedError("ERR_RDMA_CLOSED", "This QueuePair is closed.");
    segment =
        pair->domain().segment(call.argument(0, "region").integer(), call.argument(1, "offset").integer(),
                               call.argument(2, "length").integer<uint32_t>(INT32_MAX));
    if (segment.length < sizeof checksum) throw RangeError("A packet is too short to hold its checksum.");
    checksum = htole64(checksumOf(bytes() + sizeof checksum, segment.length - sizeof checksum,
                                  static_cast<const Target*>(call.data)->epoch,
                                  call.argument(3, "position").integer()));
  }

  // NOLINTNEXTLINE(performance-no-int-to-ptr): verbs gives addresses as integers.
  [[nodiscard]] uint8_t* bytes() const { return reinterpret_cast<uint8_t*>(segment.addr); }

  std::shared_ptr<QueuePair> pair;
  ibv_sge segment{};
  uint64_t checksum = 0;
};

napi_value send(const Call& call) {
  Packet packet(call);
  std::memcpy(packet.bytes(), &packet.checksum, sizeof packet.checksum);
  ibv_send_wr request{};
  request.wr_id = call.argument(4, "id").integer();
  request.sg_list = &packet.segment;
  request.num_sge = 1;
  request.opcode = IBV_WR_SEND;
  if (call.argument(5, "signaled").boolean()) request.send_flags |= IBV_SEND_SIGNALED;
  if (packet.segment.length <= packet.pair->maxInline()) request.send_flags |= IBV_SEND_INLINE;
  packet.pair->post(&request);
  return nullptr;
}

napi_value isIntact(const Call& call) {
  const Packet packet(call);
  napi_value result = nullptr;
  napi_get_boolean(call.env, std::memcmp(packet.bytes(), &packet.checksum, sizeof packet.checksum) == 0,
                   &result);
  return result;
}

template <napi_value (*Body)(const Call&)>
Napi::Function bind(napi_env env, const Target& target) {
  auto owned = std::make_unique<Target>(target);
  napi_value function = nullptr;
  const auto finalize = [](napi_env, void* data, void*) { delete static_cast<Target*>(data); };
  if (napi_create_function(env, nullptr, 0, entry<Body>, owned.get(), &function) != napi_ok ||
      napi_add_finalizer(env, function, owned.get(), finalize, nullptr, nullptr) != napi_ok) {
    throw Napi::Error::New(env);
  }
  static_cast<void>(owned.release());
  return {env, function};
}

}  // namespace

napi_value packetCalls(const Call& call) {
  const Target target{Wrapper<QueuePair>::from(call.argument(0, "queuePair")),
                      call.argument(1, "epoch").integer()};
  auto calls = Napi::Object::New(call.env);
  calls.Set("send", bind<send>(call.env, target));
  calls.Set("isIntact", bind<isIntact>(call.env, target));
  return calls;
}

}  // namespace pindown
