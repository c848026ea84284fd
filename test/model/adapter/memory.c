// Protection domains and registrations.
#include <sys/mman.h>
#include <sys/syscall.h>

#include "adapter.h"

#undef ibv_reg_mr

struct ibv_pd* ibv_alloc_pd(struct ibv_context* context) {
  if (is_dead(context)) return FAIL(EIO);
  struct ibv_pd* pd = malloc(sizeof *pd);
  *pd = (struct ibv_pd){context, ++fabric->last_pd};
  return pd;
}

int ibv_dealloc_pd(struct ibv_pd* pd) {
  if (refuse_destroy(pd->context)) return errno;
  free(pd);
  return 0;
}

static uint64_t bytes_of_pages(const void* address, size_t length) {
  return ((uintptr_t)address % PAGE + length + PAGE - 1) / PAGE * PAGE;
}

struct ibv_mr* ibv_reg_mr_iova2(struct ibv_pd* pd, void* address, size_t length, uint64_t iova,
                                unsigned access) {
  if (is_dead(pd->context)) return FAIL(EIO);
  if (access & IBV_ACCESS_ON_DEMAND) return FAIL(EOPNOTSUPP);
  if (device_of(pd->context)->relaxed_only && !(access & IBV_ACCESS_RELAXED_ORDERING))
    return FAIL(EOPNOTSUPP);
  const uint64_t began = now_ns(), span = bytes_of_pages(address, length);
  if (!pin(pd->context, span)) return FAIL(ENOMEM);
  // Pinning faults the pages in, which is real work and the larger part for new memory.
  const int advice = access & IBV_ACCESS_LOCAL_WRITE ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  const bool mapped = syscall(SYS_madvise, (uintptr_t)address / PAGE * PAGE, span, advice) == 0;
  const uint32_t key = mapped ? CLAIM(fabric->regions, fabric->last_region) : 0;
  if (!key) {
    unpin(pd->context, span);
    return FAIL(mapped ? ENOMEM : EFAULT);
  }
  spin_until(now_ns() + settings.reg + settings.reg_page * (span / PAGE));

  struct device* device = device_of(pd->context);
  fabric->regions[key % MAX_MR] =
      (struct region){key, pd->handle, access, device - fabric->devices, iova, length, address, getpid()};
  struct ibv_mr* mr = malloc(sizeof *mr);
  *mr = (struct ibv_mr){pd->context, pd, address, length, key, key, key};
  device->registrations++;
  stats.regs++;
  stats.reg_ns += now_ns() - began;
  return mr;
}

struct ibv_mr* ibv_reg_mr(struct ibv_pd* pd, void* address, size_t length, int access) {
  return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, access);
}

// The kernel has let go of a dead handle's pages, whatever it answers.
int ibv_dereg_mr(struct ibv_mr* mr) {
  uint32_t key = mr->lkey;
  if (atomic_compare_exchange_strong(&fabric->regions[key % MAX_MR].key, &key, 0)) {
    unpin(mr->context, bytes_of_pages(mr->addr, mr->length));
  }
  if (refuse_destroy(mr->context)) return errno;
  free(mr);
  return 0;
}

// The bytes that a key names, in its owner's address space, or NULL if the key does not allow this.
char* resolve(uint32_t key, uint32_t pd, uint64_t iova, uint64_t length, uint32_t access) {
  struct region* region = &fabric->regions[key % MAX_MR];
  if (!key || ACQUIRE(region->key) != key) return NULL;
  if (region->pd != pd || (region->access & access) != access) return NULL;
  const uint64_t offset = iova - region->iova;
  return offset <= region->length && length <= region->length - offset ? region->address + offset : NULL;
}
