#pragma once

#include <infiniband/verbs.h>

#include <vector>

#include "napi/call.h"
#include "verbs/protection_domain.h"

namespace pindown {

// Turns the cells of lib/binding/work-list.ts into a checked chain of work requests, without allocating.
class WorkChain {
 public:
  WorkChain(const ProtectionDomain& domain, const ibv_qp_cap& capacity);

  // Each is null for an empty list, and valid until the next call.
  ibv_send_wr* sends(Span<double> cells);
  ibv_recv_wr* receives(Span<double> cells);

 private:
  template <typename Request>
  Request* build(Span<double> cells, std::vector<Request>& requests, uint32_t depth, uint32_t maxSegments);
  uint64_t addSegments(const double* cells, size_t count);
  void describeSend(ibv_send_wr& request, const double* header, uint64_t length) const;

  const ProtectionDomain& domain_;
  ibv_qp_cap capacity_;
  // Reserved in full at the start, because requests point into them.
  std::vector<ibv_send_wr> sends_;
  std::vector<ibv_recv_wr> receives_;
  std::vector<ibv_sge> segments_;
};

}  // namespace pindown
