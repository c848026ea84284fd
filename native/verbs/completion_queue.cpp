#include "verbs/completion_queue.h"

#include <endian.h>

#include <algorithm>
#include <cerrno>
#include <climits>

#include "napi/wrapper.h"

namespace pindown {
namespace {

// As `CompletionCell` in lib/binding/addon.ts.
enum Cell : size_t { id, status, opcode, length, immediate, queuePair, vendorError, cellCount };

constexpr uint64_t maxTries = 8192;

void store(const ibv_wc& completion, double* cells) {
  // A failed completion has no defined opcode, length or flags.
  const bool succeeded = completion.status == IBV_WC_SUCCESS;
  // Providers also set the flag for a send that carried immediate data, but give no value.
  const bool hasImmediate =
      succeeded && (completion.opcode & IBV_WC_RECV) != 0 && (completion.wc_flags & IBV_WC_WITH_IMM) != 0;
  cells[id] = static_cast<double>(completion.wr_id);
  cells[status] = completion.status;
  cells[opcode] = succeeded ? static_cast<double>(completion.opcode) : -1;
  cells[length] = succeeded ? completion.byte_len : 0;
  cells[immediate] = hasImmediate ? static_cast<double>(be32toh(completion.imm_data)) : -1;
  cells[queuePair] = completion.qp_num;
  cells[vendorError] = succeeded ? 0 : completion.vendor_err;
}

}  // namespace

Napi::Function CompletionQueue::define(Napi::Env env) {
  using Self = Wrapper<CompletionQueue>;
  return Self::define<construct>(env, {
                                          function<Self::hotMethod<&CompletionQueue::poll>>("poll"),
                                          function<Self::hotMethod<&CompletionQueue::arm>>("arm"),
                                          function<Self::close>("close"),
                                      });
}

CompletionQueue::CompletionQueue(std::shared_ptr<Device> device, int depth, uint64_t id)
    : device_(std::move(device)), id_(id), handle_(checkCreated("ibv_create_cq", [&] {
        return ibv_create_cq(device_->context(), depth, &id_, device_->channel(), 0);
      })) {}

napi_value CompletionQueue::construct(const Call& call) {
  auto device = Wrapper<Device>::from(call.argument(0, "device"));
  const auto depth = call.argument(1, "depth").integer<int>(INT_MAX);
  const auto queueId = call.argument(2, "id").integer();
  return Wrapper<CompletionQueue>::attach(
      call.env, call.receiver, std::make_shared<CompletionQueue>(std::move(device), depth, queueId));
}

int CompletionQueue::refill() {
  const int count = ibv_poll_cq(handle(), static_cast<int>(batch_.size()), batch_.data());
  next_ = 0;
  end_ = static_cast<size_t>(std::max(count, 0));
  return count;
}

napi_value CompletionQueue::poll(const Call& call) {
  bool fresh = next_ == end_;
  // Looking again here costs a fraction of what another call would.
  const auto given = call.argument(1, "tries");
  auto tries = given.isUndefined() ? 1 : given.integer(maxTries);
  // A caller that spins has time to spare now, and none once a completion has come.
  auto cells = tries > 1 ? call.argument(0, "completions").cells() : Span<double>{};
  for (; next_ == end_ && tries > 0; tries--) {
    if (refill() < 0) throw SystemError("ibv_poll_cq", EIO);
  }

  uint32_t written = 0;
  if (next_ < end_) {
    if (cells.data == nullptr) cells = call.argument(0, "completions").cells();
    const size_t capacity = cells.length / cellCount;
    while (written < capacity) {
      if (next_ == end_) {
        // Stopping short of `capacity` tells the caller that the queue was empty during this call.
        if ((fresh && end_ < batch_.size()) || refill() <= 0) break;
        fresh = true;
      }
      store(batch_[next_++], cells.data + written++ * cellCount);
    }
  }
  napi_value result = nullptr;
  napi_create_uint32(call.env, written, &result);
  return result;
}

napi_value CompletionQueue::arm(const Call& /*call*/) {
  checkResult("ibv_req_notify_cq", ibv_req_notify_cq(handle_.get(), 0));
  return nullptr;
}

}  // namespace pindown
