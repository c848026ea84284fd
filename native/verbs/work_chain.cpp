#include "verbs/work_chain.h"

#include <endian.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <type_traits>

namespace pindown {
namespace {

// As `Header` in lib/binding/work-list.ts.
enum Cell : size_t {
  id,
  opcode,
  flags,
  segments,
  immediate,
  remoteKey,
  remoteAddress,
  compareOrAdd,
  swap,
  headerCells,
};
constexpr size_t segmentCells = 3;

constexpr unsigned everyFlag = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE;
constexpr uint64_t maxMessageSize = uint64_t{1} << 31U;

uint32_t uint32At(const double* cells, size_t index, const char* name, uint64_t most = UINT32_MAX) {
  return static_cast<uint32_t>(checkInteger(cells[index], name, most));
}

uint64_t bitsAt(const double* cells, size_t index) {
  uint64_t bits = 0;
  std::memcpy(&bits, cells + index, sizeof bits);
  return bits;
}

[[noreturn]] void refuseCutList() {
  throw RangeError("The work list ends in the middle of a request.");
}

}  // namespace

WorkChain::WorkChain(const ProtectionDomain& domain, const ibv_qp_cap& capacity)
    : domain_(domain), capacity_(capacity) {
  sends_.reserve(capacity.max_send_wr);
  receives_.reserve(capacity.max_recv_wr);
  segments_.reserve(std::max(size_t{capacity.max_send_wr} * capacity.max_send_sge,
                             size_t{capacity.max_recv_wr} * capacity.max_recv_sge));
}

template <typename Request>
Request* WorkChain::build(Span<double> cells, std::vector<Request>& requests, uint32_t depth,
                          uint32_t maxSegments) {
  constexpr bool isSend = std::is_same_v<Request, ibv_send_wr>;
  requests.clear();
  segments_.clear();
  Request* previous = nullptr;
  for (size_t at = 0; at < cells.length;) {
    if (requests.size() == depth) throw SystemError(isSend ? "ibv_post_send" : "ibv_post_recv", ENOMEM);
    if (cells.length - at < headerCells) refuseCutList();
    const double* header = cells.data + at;
    const size_t count = checkInteger(header[segments], "segments", maxSegments);
    at += headerCells + count * segmentCells;
    if (at > cells.length) refuseCutList();

    Request& request = requests.emplace_back();
    const size_t first = segments_.size();
    [[maybe_unused]] const uint64_t length = addSegments(header + headerCells, count);
    request.wr_id = checkInteger(header[id], "id");
    request.sg_list = segments_.data() + first;
    request.num_sge = static_cast<int>(segments_.size() - first);
    if constexpr (isSend) describeSend(request, header, length);
    if (previous != nullptr) previous->next = &request;
    previous = &request;
  }
  return requests.empty() ? nullptr : requests.data();
}

ibv_send_wr* WorkChain::sends(Span<double> cells) {
  return build(cells, sends_, capacity_.max_send_wr, capacity_.max_send_sge);
}

ibv_recv_wr* WorkChain::receives(Span<double> cells) {
  return build(cells, receives_, capacity_.max_recv_wr, capacity_.max_recv_sge);
}

uint64_t WorkChain::addSegments(const double* cells, size_t count) {
  uint64_t total = 0;
  for (size_t at = 0; at < count * segmentCells; at += segmentCells) {
    const auto segment =
        domain_.segment(checkInteger(cells[at], "region"), checkInteger(cells[at + 1], "offset"),
                        uint32At(cells, at + 2, "length", maxMessageSize));
    // Some adapters read a length of 0 as 2 GiB.
    if (segment.length > 0) segments_.push_back(segment);
    total += segment.length;
  }
  if (total > maxMessageSize) refuseInteger(static_cast<double>(total), "length", maxMessageSize);
  return total;
}

void WorkChain::describeSend(ibv_send_wr& request, const double* header, uint64_t length) const {
  const auto code =
      static_cast<ibv_wr_opcode>(uint32At(header, opcode, "opcode", IBV_WR_ATOMIC_FETCH_AND_ADD));
  const bool isAtomic = code == IBV_WR_ATOMIC_CMP_AND_SWP || code == IBV_WR_ATOMIC_FETCH_AND_ADD;
  request.opcode = code;
  request.send_flags = uint32At(header, flags, "flags", everyFlag);
  if (isAtomic || code == IBV_WR_RDMA_READ || length == 0 || length > capacity_.max_inline_data) {
    request.send_flags &= ~unsigned{IBV_SEND_INLINE};
  }
  if (code == IBV_WR_SEND_WITH_IMM || code == IBV_WR_RDMA_WRITE_WITH_IMM) {
    request.imm_data = htobe32(uint32At(header, immediate, "immediate"));
  }
  if (code == IBV_WR_SEND || code == IBV_WR_SEND_WITH_IMM) return;

  const uint64_t address = bitsAt(header, remoteAddress);
  const uint32_t key = uint32At(header, remoteKey, "remoteKey");
  if (!isAtomic) {
    request.wr.rdma = {address, key};
  } else if (request.num_sge == 1 && length == sizeof(uint64_t) && address % sizeof(uint64_t) == 0) {
    request.wr.atomic = {address, bitsAt(header, compareOrAdd), bitsAt(header, swap), key};
  } else {
    throw RangeError(
        "An atomic operation needs one segment of 8 bytes, and a remote address that 8 divides.");
  }
}

}  // namespace pindown
