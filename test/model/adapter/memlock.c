// Counts pinned memory against RLIMIT_MEMLOCK, as the kernel does. On mlx5 that includes the queues.
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "adapter.h"

// Sizes from rdma-core's mlx5 provider. A send entry leaves room for binding a memory window.
enum { CQ_ENTRY = 64, SEND_OVERHEAD = 192, SEND_BLOCK = 64, SEGMENT = 16, INLINE_HEADER = 4 };

static _Atomic uint64_t pinned;

static uint64_t round_up(uint64_t bytes, uint64_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

uint32_t round_up_to_power(uint32_t count) {
  return count < 2 ? 1 : 1u << (32 - __builtin_clz(count - 1));
}

static uint64_t memlock_limit(void) {
  struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = {0};
  syscall(SYS_capget, &header, held);
  struct rlimit limit;
  getrlimit(RLIMIT_MEMLOCK, &limit);
  return held[0].effective & CAP_TO_MASK(CAP_IPC_LOCK) ? RLIM_INFINITY : limit.rlim_cur;
}

bool pin(struct ibv_context* context, uint64_t bytes) {
  if (!device_of(context)->obeys_memlock || (pinned += bytes) <= memlock_limit()) return true;
  pinned -= bytes;
  return false;
}

void unpin(struct ibv_context* context, uint64_t bytes) {
  if (device_of(context)->obeys_memlock) pinned -= bytes;
}

uint64_t cq_bytes(struct ibv_context* context, uint32_t depth) {
  return device_of(context)->is_mlx5 ? round_up((uint64_t)round_up_to_power(depth + 1) * CQ_ENTRY, PAGE) : 0;
}

uint64_t qp_bytes(struct ibv_context* context, const struct ibv_qp_cap* cap) {
  if (!device_of(context)->is_mlx5) return 0;
  const uint32_t inlined = cap->max_inline_data ? round_up(INLINE_HEADER + cap->max_inline_data, SEGMENT) : 0;
  const uint32_t send = round_up(SEND_OVERHEAD + MAX(inlined, cap->max_send_sge * SEGMENT), SEND_BLOCK);
  const uint32_t receive = round_up_to_power(cap->max_recv_sge) * SEGMENT;
  return round_up(round_up_to_power(cap->max_send_wr * send) + round_up_to_power(cap->max_recv_wr) * receive,
                  PAGE);
}

// A handle's first queue also pins a page of doorbell records.
bool pin_queue(struct ibv_context* verbs, uint64_t bytes) {
  if (bytes == 0) return true;
  struct context* context = (struct context*)verbs;
  pthread_spin_lock(&lock);
  const bool fits = pin(verbs, bytes + (context->doorbells == 0 ? PAGE : 0));
  context->doorbells += fits;
  pthread_spin_unlock(&lock);
  return fits;
}

void unpin_queue(struct ibv_context* verbs, uint64_t bytes) {
  if (bytes == 0) return;
  pthread_spin_lock(&lock);
  unpin(verbs, bytes + (--((struct context*)verbs)->doorbells == 0 ? PAGE : 0));
  pthread_spin_unlock(&lock);
}
