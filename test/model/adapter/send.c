// The send queue. A request is posted, launched when the path and the peer's inbox allow, and finished by a
// poll.
#include "adapter.h"

enum { MTU = 4096, LINE = 64 };
// How soon a sender that waits for its peer's processor looks again. It looks less often the longer it has
// waited, since with more processes than CPUs it would otherwise keep that peer from running.
enum { LOOK_AGAIN_NS = 20000, MAX_LOOK_AGAIN_NS = 2000000 };

static void gather(char* to, const struct send* send) {
  for (int i = 0; i < send->pieces; i++) to = mempcpy(to, send->piece[i].iov_base, send->piece[i].iov_len);
}

// When the last byte leaves. Large payloads queue for the link, and a single packet slips in between them.
static uint64_t occupy_link(struct qp* qp, const struct send* send, uint64_t now) {
  uint64_t* link = send->opcode == IBV_WR_RDMA_READ ? &qp->link->in : &qp->link->out;
  const uint64_t takes = send->length * qp->ns_per_byte;
  const uint64_t start = MAX(MAX(now, qp->busy_until), send->length > MTU ? *link : 0);
  *link = MAX(*link, start) + takes;
  return qp->busy_until = start + takes;
}

static enum ibv_wc_status read_or_write(struct qp* qp, const struct send* send) {
  const bool reads = send->opcode == IBV_WR_RDMA_READ;
  const uint32_t right = reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
  ++*(reads ? &stats.reads : &stats.writes);
  if (send->length == 0) return IBV_WC_SUCCESS;
  struct iovec far = {resolve(send->rkey, qp->peer->pd, send->remote, send->length, right), send->length};
  const bool allowed = (qp->peer->access & right) || !qp->peer_device->checks_pair_access;
  if (!far.iov_base || !allowed) return IBV_WC_REM_ACCESS_ERR;
  if (send->length > settings.nocopy) return IBV_WC_SUCCESS;
  const ssize_t moved =
      (reads ? process_vm_readv : process_vm_writev)(qp->peer_pid, send->piece, send->pieces, &far, 1, 0);
  return moved == send->length ? IBV_WC_SUCCESS : IBV_WC_REM_OP_ERR;
}

static bool has_room(struct qp* qp, uint64_t end) {
  if (qp->packets_sent < qp->packet_limit && end <= qp->byte_limit) return true;
  qp->packet_limit = ACQUIRE(qp->peer->packets_taken) + PACKETS;
  qp->byte_limit = ACQUIRE(qp->peer->bytes_taken) + RING_BYTES;
  return qp->packets_sent < qp->packet_limit && end <= qp->byte_limit;
}

// Where the ring's next payload will start, if this one takes `size` bytes.
static uint64_t ring_end(const struct qp* qp, uint64_t size) {
  const uint64_t start = qp->bytes_sent, end = start + (size + LINE - 1) / LINE * LINE;
  // The overhang belongs to no lap, so the next payload begins a new one.
  return end / RING_BYTES == start / RING_BYTES ? end : end - end % RING_BYTES;
}

static void deliver(struct qp* qp, const struct send* send, enum carriage carriage, uint64_t end,
                    uint64_t due) {
  char* payload = qp->peer->mail.ring + qp->bytes_sent % RING_BYTES;
  if (carriage == IN_RING) gather(payload, send);
  if (carriage == PULLED) memcpy(payload, send->piece, sizeof send->piece);
  struct packet* packet = &qp->peer->mail.packets[qp->packets_sent % PACKETS];
  packet->due = due;
  packet->start = qp->bytes_sent;
  packet->end = qp->bytes_sent = end;
  packet->length = send->length;
  packet->immediate = send->immediate;
  packet->opcode = send->opcode;
  packet->carriage = carriage;
  packet->pieces = send->pieces;
  // A full fence, as a doorbell has: either the peer sees the packet when it arms, or this sees it armed.
  atomic_store(&packet->count, ++qp->packets_sent);
  wake_peer(qp, due);
}

static bool halt(struct qp* qp, struct send* send, enum ibv_wc_status status, uint64_t when) {
  send->status = status;
  send->done = when;
  send->after = 0;
  return qp->halted = true;
}

// Returns false if the request must wait, for a retry or for room in the peer's inbox.
static bool launch(struct qp* qp, struct send* send) {
  const uint64_t now = now_ns();
  if (send->status) return halt(qp, send, send->status, now);
  const enum attempt attempt = try_path(qp, now);
  if (attempt != PASSES) return attempt == GIVES_UP && halt(qp, send, IBV_WC_RETRY_EXC_ERR, now);

  const bool is_send = send->opcode == IBV_WR_SEND || send->opcode == IBV_WR_SEND_WITH_IMM;
  const bool has_packet = is_send || send->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  enum carriage carriage = NOT_CARRIED;
  if (is_send && send->length <= settings.nocopy)
    carriage = send->length > MAX_RING_PAYLOAD ? PULLED : IN_RING;
  const uint64_t end =
      ring_end(qp, carriage == IN_RING ? send->length : (carriage == PULLED ? sizeof send->piece : 0));
  if (has_packet && !has_room(qp, end)) return false;
  const enum ibv_wc_status status = is_send ? IBV_WC_SUCCESS : read_or_write(qp, send);
  if (status) return halt(qp, send, status, now + 2 * settings.latency);

  stats.sends += is_send;
  const uint64_t arrival = occupy_link(qp, send, now) + settings.latency;
  count_bytes(qp, send, now);
  if (carriage == PULLED) qp->last_pulled = qp->packets_sent + 1;
  send->done = arrival + settings.latency;
  send->after = qp->last_pulled;
  if (has_packet) deliver(qp, send, carriage, end, arrival);
  return true;
}

static void launch_waiting(struct qp* qp) {
  while (qp->launched < qp->posted && !qp->halted && launch(qp, &qp->sends[qp->launched & qp->mask])) {
    qp->launched++;
  }
}

static void read_request(struct qp* qp, struct send* send, const struct ibv_send_wr* wr, bool inlined) {
  send->id = wr->wr_id;
  send->opcode = wr->opcode;
  send->immediate = wr->imm_data;
  send->remote = wr->wr.rdma.remote_addr;
  send->rkey = wr->wr.rdma.rkey;
  send->signaled = qp->init.sq_sig_all || (wr->send_flags & IBV_SEND_SIGNALED);
  send->status = send->length = send->pieces = 0;
  const uint32_t access = wr->opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_LOCAL_WRITE : 0;
  for (const struct ibv_sge* sge = wr->sg_list; sge < wr->sg_list + wr->num_sge; sge++) {
    if (sge->length == 0) continue;
    char* bytes =
        inlined ? (char*)sge->addr : resolve(sge->lkey, qp->verbs.pd->handle, sge->addr, sge->length, access);
    if (!bytes) send->status = IBV_WC_LOC_PROT_ERR;
    send->piece[send->pieces++] = (struct iovec){bytes, sge->length};
    send->length += sge->length;
  }
  if (wr->opcode == IBV_WR_RDMA_READ && send->pieces > qp->device->max_read_sge) {
    send->status = IBV_WC_LOC_QP_OP_ERR;
  }
}

static int post_one(struct qp* qp, const struct ibv_send_wr* wr) {
  if (qp->verbs.state < IBV_QPS_RTS || wr->opcode > IBV_WR_RDMA_READ) return EINVAL;
  if (qp->posted - qp->freed >= qp->init.cap.max_send_wr) return ENOMEM;
  if (wr->opcode == IBV_WR_RDMA_READ && qp->posted - qp->freed >= qp->device->max_posted_reads) return EINVAL;
  const bool inlined = (wr->send_flags & IBV_SEND_INLINE) && wr->opcode != IBV_WR_RDMA_READ;
  if ((uint32_t)wr->num_sge > (inlined ? MAX_SGE : qp->init.cap.max_send_sge)) return EINVAL;
  struct send* send = &qp->sends[qp->posted & qp->mask];
  read_request(qp, send, wr, inlined);
  if (inlined && send->length > qp->init.cap.max_inline_data) return EINVAL;
  qp->posted++;
  list_sender(qp);
  launch_waiting(qp);

  const bool waits = qp->launched < qp->posted;
  // The caller may reuse inline bytes at once.
  if (waits && inlined && !send->status) {
    gather(send->held, send);
    send->piece[0] = (struct iovec){send->held, send->length};
    send->pieces = 1;
  }
  if (waits || send->signaled || send->status) wake_own(qp->verbs.send_cq, waits ? 0 : send->done);
  return 0;
}

int post_send(struct ibv_qp* qp, struct ibv_send_wr* wr, struct ibv_send_wr** bad) {
  int error = 0;
  pthread_spin_lock(&lock);
  while (wr && !(error = post_one((struct qp*)qp, wr))) wr = wr->next;
  pthread_spin_unlock(&lock);
  if (error) *bad = wr;
  return error;
}

// The next request that will give a completion, if it has left, after passing over those that will not.
static struct send* next_signaled(struct qp* qp) {
  for (; qp->finished < qp->launched; qp->finished++) {
    struct send* send = &qp->sends[qp->finished & qp->mask];
    if (send->signaled || send->status) return send;
  }
  return NULL;
}

// It was on the wire when the path was cut, or the peer has yet to pull its bytes.
static bool is_unacknowledged(struct qp* qp, const struct send* send) {
  if (send->status) return false;
  return send->done >= cut_since(qp) || (send->after && ACQUIRE(qp->peer->packets_taken) < send->after);
}

static struct send* next_finished(struct qp* qp, uint64_t* now) {
  launch_waiting(qp);
  struct send* send = next_signaled(qp);
  if (!send || !is_due(send->done, now)) return NULL;
  if (!is_unacknowledged(qp, send)) return send;
  if (try_path(qp, *now) != GIVES_UP) return NULL;
  halt(qp, send, IBV_WC_RETRY_EXC_ERR, *now);
  return send;
}

bool finish_send(struct qp* qp, struct ibv_wc* wc, uint64_t* now) {
  static const enum ibv_wc_opcode opcodes[] = {
      [IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
      [IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
      [IBV_WR_SEND] = IBV_WC_SEND,
      [IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
      [IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
  };
  if (qp->finished == qp->posted) return false;
  const bool flushing = qp->verbs.state == IBV_QPS_ERR;
  const struct send* send = flushing ? &qp->sends[qp->finished & qp->mask] : next_finished(qp, now);
  if (!send) return false;
  *wc = (struct ibv_wc){
      .wr_id = send->id,
      .status = flushing ? IBV_WC_WR_FLUSH_ERR : send->status,
      .opcode = opcodes[send->opcode],
      .byte_len = send->length,
      .qp_num = qp->verbs.qp_num,
  };
  qp->freed = ++qp->finished;
  if (wc->status && !flushing) enter_error(qp);
  return true;
}

// When a poll may next find a completion here, or has a retry to make.
uint64_t next_send_due(struct qp* qp) {
  if (qp->verbs.state == IBV_QPS_ERR) return qp->finished < qp->posted ? 0 : NEVER;
  launch_waiting(qp);
  const struct send* send = next_signaled(qp);
  const bool unacknowledged = send && is_unacknowledged(qp, send);
  const uint64_t due = send && !unacknowledged ? send->done : NEVER;
  if (!unacknowledged && (qp->launched == qp->posted || qp->halted)) return due;
  const uint64_t now = now_ns();
  const uint64_t waited = unacknowledged && now > send->done ? now - send->done : 0;
  const uint64_t pause = MIN(MAX(waited / 2, LOOK_AGAIN_NS), MAX_LOOK_AGAIN_NS);
  const uint64_t again = now < qp->retry_at || !path_is_open(qp) ? qp->retry_at : now + pause;
  return MIN(due, again);
}
