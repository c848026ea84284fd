// Whether packets get from one queue pair to another. Those that do not are lost without a word, and the
// sender learns of it only when its retries run out.
#include <sys/syscall.h>

#include "adapter.h"

enum {
  FULL_MEMBER = 0x8000,
  ACK_TIMEOUT_UNIT_NS = 4096,
  NEIGHBOUR_SECONDS = 1,
  UNTIMED_RETRY_NS = 100000000
};

// On InfiniBand, an entry with no GUID is in the table but is nobody's address.
static bool has_address(const struct device* device, const union ibv_gid* gid, uint32_t type) {
  for (const struct ibv_gid_entry* entry = device->gids; entry < device->gids + device->gid_count; entry++) {
    if (entry->gid_type == type && entry->gid.global.interface_id && !memcmp(&entry->gid, gid, sizeof *gid)) {
      return true;
    }
  }
  return false;
}

static bool answers_to(const struct device* to, const struct device* from, const struct ibv_ah_attr* route) {
  if (from != to && (from->network == 0 || from->network != to->network)) return false;
  if (to->link_layer == IBV_LINK_LAYER_INFINIBAND && route->dlid != to->lid) return false;
  if (!route->is_global) return !to->needs_grh;
  const struct ibv_gid_entry* source = find_gid(from, route->grh.sgid_index);
  return source->gid.global.interface_id && has_address(to, &route->grh.dgid, source->gid_type);
}

// What the kernel checks on the way to ready-to-receive. On Ethernet it asks for the neighbour, and waits.
int check_route(const struct device* device, const struct ibv_ah_attr* route) {
  if (!route->is_global) return device->needs_grh ? EINVAL : 0;
  if (!find_gid(device, route->grh.sgid_index)) return ENODATA;
  if (device->link_layer != IBV_LINK_LAYER_ETHERNET || device->transport == IBV_TRANSPORT_IWARP) return 0;
  for (const struct device* other = fabric->devices; other < fabric->devices + fabric->device_count;
       other++) {
    if (other->down_since == NEVER && !other->absent && answers_to(other, device, route)) return 0;
  }
  sleep(NEIGHBOUR_SECONDS);
  return ETIMEDOUT;
}

// Two keys match if they name one partition, and at least one of them is a full member of it.
static bool share_partition(uint32_t one, uint32_t other) {
  return (one & ~FULL_MEMBER) != 0 && ((one ^ other) & ~FULL_MEMBER) == 0 && ((one | other) & FULL_MEMBER);
}

// Takes a copy of the descriptor that wakes the peer. Like reads and writes, this needs the right to trace
// it.
static bool borrow_bell(struct qp* qp) {
  qp->peer_bell = &fabric->bells[qp->peer->bell % MAX_CQ];
  if (qp->peer_bell->fd < 0) return true;
  const int process = syscall(SYS_pidfd_open, qp->peer_pid, 0);
  if (process >= 0) qp->peer_fd = syscall(SYS_pidfd_getfd, process, qp->peer_bell->fd, 0);
  if (qp->peer_fd < 0 && (errno == EPERM || errno == ENOSYS || errno == EMFILE)) {
    give_up("cannot take a descriptor from the peer");
  }
  if (process >= 0) close(process);
  return qp->peer_fd >= 0;
}

// Acknowledgements take the peer's route, so both must be right. iWARP pairs are joined only by the
// connection manager.
static bool find_route(struct qp* qp) {
  const struct inbox *own = qp->inbox, *peer = qp->peer;
  return qp->device->transport != IBV_TRANSPORT_IWARP && ACQUIRE(peer->remote_qpn) == qp->verbs.qp_num &&
         answers_to(qp->peer_device, qp->device, &own->route) &&
         answers_to(qp->device, qp->peer_device, &peer->route) && share_partition(own->pkey, peer->pkey) &&
         borrow_bell(qp);
}

static uint64_t end_cut_since(struct device* device, uint32_t generation) {
  return ACQUIRE(device->generation) == generation ? ACQUIRE(device->down_since) : ACQUIRE(device->failed_at);
}

// When either end's port went down or its device failed, or else NEVER.
uint64_t cut_since(const struct qp* qp) {
  const uint64_t near = end_cut_since(qp->device, qp->generation);
  const uint64_t far = end_cut_since(qp->peer_device, qp->peer_generation);
  return MIN(near, far);
}

bool path_is_open(struct qp* qp) {
  if (ACQUIRE(qp->peer->qpn) != qp->attr.dest_qp_num || cut_since(qp) != NEVER) return false;
  return qp->routed || (qp->routed = find_route(qp));
}

// A lost packet is sent again after the pair's timeout, `retry_cnt` times. A timeout of 0 never gives up.
enum attempt try_path(struct qp* qp, uint64_t now) {
  if (now < qp->retry_at) return WAITS;
  if (path_is_open(qp)) {
    qp->tries = 0;
    return PASSES;
  }
  if (qp->attr.timeout && qp->tries++ > qp->attr.retry_cnt) return GIVES_UP;
  qp->retry_at =
      now + (qp->attr.timeout ? (uint64_t)ACK_TIMEOUT_UNIT_NS << qp->attr.timeout : UNTIMED_RETRY_NS);
  return WAITS;
}

// The cut dates from the launch. A second look at the clock could come after the packet's arrival.
static void cut_if_due(struct device* device, int64_t bytes, uint64_t launched) {
  if (ACQUIRE(device->bytes_until_cut) <= 0) return;
  const int64_t before = atomic_fetch_sub(&device->bytes_until_cut, bytes);
  if (before > 0 && before <= bytes) set_port(fabric, device, false, launched);
}

void count_bytes(struct qp* qp, const struct send* send, uint64_t launched) {
  *(send->opcode == IBV_WR_RDMA_READ ? &qp->inbox->bytes_in : &qp->inbox->bytes_out) += send->length;
  *(send->length > settings.nocopy ? &stats.not_copied : &stats.copied) += send->length;
  cut_if_due(qp->device, send->length, launched);
  if (qp->peer_device != qp->device) cut_if_due(qp->peer_device, send->length, launched);
}
