// Counts registrations, and refuses them as an adapter with a small translation table would.
#include <errno.h>

#include "preload.h"

#undef ibv_reg_mr

Control fault_refuseAbove = INT64_MAX;
Control fault_refuseBeyond = INT64_MAX;

Control fault_registrations;
Control fault_deregistrations;
Control fault_registeredBytes;
Control fault_refusals;
Control fault_relaxedRegistrations;

struct ibv_mr* ibv_reg_mr_iova2(struct ibv_pd* domain, void* bytes, size_t length, uint64_t address,
                                unsigned int access) {
  const int64_t total = fault_registeredBytes += length;
  struct ibv_mr* region = NULL;
  if ((int64_t)length > fault_refuseAbove || total > fault_refuseBeyond) {
    fault_refusals++;
    errno = ENOMEM;
  } else {
    region = REAL(ibv_reg_mr_iova2)(domain, bytes, length, address, access);
  }
  if (region) {
    fault_registrations++;
    if (access & IBV_ACCESS_RELAXED_ORDERING) fault_relaxedRegistrations++;
  } else {
    fault_registeredBytes -= length;
  }
  return region;
}

// verbs.h sends a call to either name, depending on whether its flags are a constant.
struct ibv_mr* ibv_reg_mr(struct ibv_pd* domain, void* bytes, size_t length, int access) {
  return ibv_reg_mr_iova2(domain, bytes, length, (uintptr_t)bytes, access);
}

int ibv_dereg_mr(struct ibv_mr* region) {
  const size_t length = region->length;
  const int error = REAL(ibv_dereg_mr)(region);
  if (!error) {
    fault_deregistrations++;
    fault_registeredBytes -= length;
  }
  return error;
}

struct ibv_mr* register_unseen(struct ibv_pd* domain, void* bytes, size_t length) {
  return REAL(ibv_reg_mr_iova2)(domain, bytes, length, (uintptr_t)bytes, 0);
}

void deregister_unseen(struct ibv_mr* region) { REAL(ibv_dereg_mr)(region); }
