// Receive queues, a pair's own or shared. A poll copies each packet that is due into the next posted receive.
#include "adapter.h"

// mlx5 puts a payload this small in the completion itself.
enum { SCATTER_TO_CQE = 32 };
// How soon to look whether a cut path has come back.
enum { CUT_RECHECK_NS = 10000000 };

struct receives make_receives(struct ibv_pd* pd, uint32_t depth, uint32_t max_sge) {
  const uint32_t slots = round_up_to_power(depth);
  return (struct receives){
      .at = calloc(slots, sizeof(struct receive)),
      .depth = depth,
      .mask = slots - 1,
      .max_sge = MAX(max_sge, 1),
      .pd = pd->handle,
  };
}

static int add_receives(struct receives* queue, struct ibv_recv_wr* wr, struct ibv_recv_wr** bad) {
  for (; wr; wr = wr->next) {
    const bool is_full = queue->posted - queue->used >= queue->depth;
    if (is_full || (uint32_t)wr->num_sge > queue->max_sge) {
      *bad = wr;
      return is_full ? ENOMEM : EINVAL;
    }
    struct receive* receive = &queue->at[queue->posted++ & queue->mask];
    receive->id = wr->wr_id;
    receive->pieces = wr->num_sge;
    for (int i = 0; i < wr->num_sge; i++) receive->piece[i] = wr->sg_list[i];
  }
  return 0;
}

struct packet* waiting_packet(struct qp* qp) {
  const uint64_t taken = ACQUIRE(qp->inbox->packets_taken);
  struct packet* packet = &qp->inbox->mail.packets[taken % PACKETS];
  return atomic_load(&packet->count) == taken + 1 ? packet : NULL;
}

// The next packet, if there is a receive for it. Without one it waits, as with endless retries.
static struct packet* next_packet(struct qp* qp) {
  if (qp->receives->used == qp->receives->posted) return NULL;
  return qp->verbs.state < IBV_QPS_RTR || qp->verbs.state == IBV_QPS_ERR ? NULL : waiting_packet(qp);
}

static bool flushes_receives(struct qp* qp) {
  return qp->verbs.state == IBV_QPS_ERR && qp->own.used < qp->own.posted;
}

int post_recv(struct ibv_qp* verbs, struct ibv_recv_wr* wr, struct ibv_recv_wr** bad) {
  struct qp* qp = (struct qp*)verbs;
  pthread_spin_lock(&lock);
  const bool was_empty = qp->own.used == qp->own.posted;
  const int error = add_receives(&qp->own, wr, bad);
  if (was_empty && (flushes_receives(qp) || next_packet(qp))) {
    list_receiver(qp);
    wake_own(verbs->recv_cq, 0);
  }
  pthread_spin_unlock(&lock);
  return error;
}

int post_srq_recv(struct ibv_srq* srq, struct ibv_recv_wr* wr, struct ibv_recv_wr** bad) {
  pthread_spin_lock(&lock);
  const int error = add_receives(&((struct srq*)srq)->receives, wr, bad);
  pthread_spin_unlock(&lock);
  return error;
}

static enum ibv_wc_status scatter(struct qp* qp, const struct packet* packet, const struct receive* receive) {
  // mlx5's library copies those to the posted address with no look at its key, which may have been closed.
  const bool unchecked = packet->length <= SCATTER_TO_CQE && qp->device->is_mlx5;
  const char* payload = qp->inbox->mail.ring + packet->start % RING_BYTES;
  struct iovec to[MAX_SGE];
  uint32_t pieces = 0, left = packet->length;
  for (const struct ibv_sge* sge = receive->piece; left && sge < receive->piece + receive->pieces; sge++) {
    const uint32_t length = MIN(left, sge->length);
    char* bytes = unchecked ? (char*)sge->addr
                            : resolve(sge->lkey, qp->receives->pd, sge->addr, length, IBV_ACCESS_LOCAL_WRITE);
    if (!bytes) return IBV_WC_LOC_PROT_ERR;
    if (packet->carriage == IN_RING) memcpy(bytes, payload + packet->length - left, length);
    to[pieces++] = (struct iovec){bytes, length};
    left -= length;
  }
  if (left) return IBV_WC_LOC_LEN_ERR;
  if (packet->carriage != PULLED) return IBV_WC_SUCCESS;
  const ssize_t moved = process_vm_readv(qp->peer_pid, to, pieces, (const void*)payload, packet->pieces, 0);
  return moved == packet->length ? IBV_WC_SUCCESS : IBV_WC_GENERAL_ERR;
}

bool finish_receive(struct qp* qp, struct ibv_wc* wc, uint64_t* now) {
  const struct packet* packet = next_packet(qp);
  if (packet ? !is_due(packet->due, now) || packet->due >= cut_since(qp) : !flushes_receives(qp))
    return false;
  const struct receive* receive = &qp->receives->at[qp->receives->used++ & qp->receives->mask];
  *wc = (struct ibv_wc){.wr_id = receive->id, .status = IBV_WC_WR_FLUSH_ERR, .qp_num = qp->verbs.qp_num};
  if (!packet) return true;

  const bool written = packet->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  wc->status = written ? IBV_WC_SUCCESS : scatter(qp, packet, receive);
  wc->opcode = written ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
  wc->byte_len = packet->length;
  wc->src_qp = qp->attr.dest_qp_num;
  wc->slid = qp->attr.ah_attr.dlid;
  if (packet->opcode != IBV_WR_SEND) {
    wc->wc_flags = IBV_WC_WITH_IMM;
    wc->imm_data = packet->immediate;
  }
  if (wc->status) {
    enter_error(qp);
  } else {
    RELEASE(qp->inbox->bytes_taken, packet->end);
    RELEASE(qp->inbox->packets_taken, ACQUIRE(packet->count));
  }
  return true;
}

uint64_t next_receive_due(struct qp* qp) {
  if (flushes_receives(qp)) return 0;
  const struct packet* packet = next_packet(qp);
  if (!packet) return NEVER;
  return packet->due < cut_since(qp) ? packet->due : now_ns() + CUT_RECHECK_NS;
}

struct ibv_srq* ibv_create_srq(struct ibv_pd* pd, struct ibv_srq_init_attr* init) {
  struct srq* srq = malloc(sizeof *srq);
  srq->verbs = (struct ibv_srq){.context = pd->context, .srq_context = init->srq_context, .pd = pd};
  srq->receives = make_receives(pd, init->attr.max_wr, device_of(pd->context)->max_receive_sge);
  return &srq->verbs;
}

int ibv_destroy_srq(struct ibv_srq* srq) {
  free(((struct srq*)srq)->receives.at);
  free(srq);
  return 0;
}
