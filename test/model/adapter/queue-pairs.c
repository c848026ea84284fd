// Makes, connects and destroys queue pairs. Only the reliable connected kind is modelled.
#include <sys/mman.h>

#include "adapter.h"

static struct link links[MAX_DEVICES];

static bool is_within_limits(const struct device* device, const struct ibv_qp_cap* cap) {
  return MAX(cap->max_send_wr, cap->max_recv_wr) <= device->max_requests &&
         cap->max_send_sge <= device->max_send_sge && cap->max_recv_sge <= device->max_receive_sge &&
         cap->max_inline_data <= device->max_inline;
}

// Zeroes the packets and the ring, and gives their memory back.
static void empty_mail(struct inbox* inbox) {
  madvise(&inbox->mail, sizeof inbox->mail, MADV_REMOVE);
}

// The counts are reset here and not on destruction, since the last peer may still have been reading them.
static void open_inbox(struct qp* qp) {
  struct inbox* inbox = qp->inbox = &fabric->inboxes[qp->verbs.qp_num % MAX_QP];
  empty_mail(inbox);
  inbox->packets_taken = inbox->bytes_taken = inbox->bytes_out = inbox->bytes_in = 0;
  inbox->remote_qpn = inbox->access = 0;
  inbox->dozing = false;
  inbox->route = (struct ibv_ah_attr){0};
  inbox->pd = qp->verbs.pd->handle;
  inbox->pid = getpid();
  inbox->bell = qp->verbs.recv_cq->handle;
  inbox->device = inbox->peer_device = qp->device - fabric->devices;
  inbox->generation = qp->generation;
  inbox->pkey = qp->device->pkeys[0];
  inbox->max_inline = qp->init.cap.max_inline_data;
}

struct ibv_qp* ibv_create_qp(struct ibv_pd* pd, struct ibv_qp_init_attr* init) {
  struct device* device = device_of(pd->context);
  const struct ibv_qp_cap* cap = &init->cap;
  if (is_dead(pd->context)) return FAIL(EIO);
  if (init->qp_type != IBV_QPT_RC || !device->has_rc) return FAIL(EOPNOTSUPP);
  if (!is_within_limits(device, cap)) return device->sets_errno ? FAIL(EINVAL) : NULL;
  const uint64_t pinned = qp_bytes(pd->context, cap);
  if (!pin_queue(pd->context, pinned)) return FAIL(ENOMEM);
  const uint32_t qpn = CLAIM(fabric->inboxes, fabric->last_inbox);
  if (!qpn) {
    unpin_queue(pd->context, pinned);
    return FAIL(ENOMEM);
  }

  struct qp* qp = calloc(1, sizeof *qp);
  qp->verbs = (struct ibv_qp){
      .context = pd->context,
      .qp_context = init->qp_context,
      .pd = pd,
      .send_cq = init->send_cq,
      .recv_cq = init->recv_cq,
      .srq = init->srq,
      .qp_num = qpn,
      .qp_type = IBV_QPT_RC,
  };
  qp->init = *init;
  qp->attr.cap = *cap;
  qp->pinned = pinned;
  qp->device = qp->peer_device = device;
  qp->generation = qp->peer_generation = ((struct context*)pd->context)->generation;
  qp->link = &links[device - fabric->devices];
  qp->peer_fd = -1;
  qp->mask = round_up_to_power(cap->max_send_wr) - 1;
  qp->sends = calloc(qp->mask + 1, sizeof *qp->sends);
  qp->own = make_receives(pd, init->srq ? 0 : cap->max_recv_wr, cap->max_recv_sge);
  qp->receives = init->srq ? &((struct srq*)init->srq)->receives : &qp->own;
  open_inbox(qp);
  pthread_spin_lock(&lock);
  attach(qp);
  pthread_spin_unlock(&lock);
  return &qp->verbs;
}

void enter_error(struct qp* qp) {
  qp->verbs.state = IBV_QPS_ERR;
  qp->halted = true;
  qp->inbox->qpn = ~qp->verbs.qp_num;
  list_receiver(qp);
  wake_own(qp->verbs.send_cq, 0);
  wake_own(qp->verbs.recv_cq, 0);
}

// A number that is nobody's is accepted, as on an adapter. Packets for it are lost.
static void aim(struct qp* qp, const struct ibv_qp_attr* attr) {
  qp->attr.dest_qp_num = attr->dest_qp_num;
  qp->attr.ah_attr = qp->inbox->route = attr->ah_attr;
  qp->peer = &fabric->inboxes[attr->dest_qp_num % MAX_QP];
  qp->peer_pid = qp->peer->pid;
  qp->peer_generation = qp->peer->generation;
  qp->inbox->peer_device = qp->peer->device;
  qp->peer_device = &fabric->devices[qp->peer->device];
  qp->ns_per_byte = 8 / (settings.gbps ?: MIN(qp->device->gbps, qp->peer_device->gbps));
  qp->inbox->remote_qpn = attr->dest_qp_num;
}

static int check_change(const struct qp* qp, const struct ibv_qp_attr* attr, int mask) {
  if (is_dead(qp->verbs.context)) return EIO;
  if ((mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_RESET && qp->verbs.state != IBV_QPS_RESET) {
    return EOPNOTSUPP;
  }
  if ((mask & IBV_QP_PORT) && attr->port_num != 1) return EINVAL;
  if ((mask & IBV_QP_PKEY_INDEX) && attr->pkey_index >= qp->device->pkey_count) return EINVAL;
  if (!(mask & IBV_QP_DEST_QPN)) return 0;
  return (mask & IBV_QP_AV) && qp->verbs.state == IBV_QPS_INIT ? check_route(qp->device, &attr->ah_attr)
                                                               : EINVAL;
}

int ibv_modify_qp(struct ibv_qp* verbs, struct ibv_qp_attr* attr, int mask) {
  struct qp* qp = (struct qp*)verbs;
  const int error = check_change(qp, attr, mask);
  if (error) return errno = error;
  pthread_spin_lock(&lock);
  if (mask & IBV_QP_PKEY_INDEX) qp->inbox->pkey = qp->device->pkeys[qp->attr.pkey_index = attr->pkey_index];
  if (mask & IBV_QP_ACCESS_FLAGS) qp->inbox->access = qp->attr.qp_access_flags = attr->qp_access_flags;
  if (mask & IBV_QP_TIMEOUT) qp->attr.timeout = attr->timeout;
  if (mask & IBV_QP_RETRY_CNT) qp->attr.retry_cnt = attr->retry_cnt;
  if (mask & IBV_QP_DEST_QPN) aim(qp, attr);
  if ((mask & IBV_QP_STATE) && verbs->state != IBV_QPS_ERR) verbs->state = attr->qp_state;
  if (verbs->state == IBV_QPS_ERR) enter_error(qp);
  pthread_spin_unlock(&lock);
  return 0;
}

int ibv_query_qp(struct ibv_qp* verbs, struct ibv_qp_attr* attr, int mask, struct ibv_qp_init_attr* init) {
  if (is_dead(verbs->context)) return errno = EIO;
  *attr = ((struct qp*)verbs)->attr;
  *init = ((struct qp*)verbs)->init;
  attr->qp_state = attr->cur_qp_state = verbs->state;
  return 0;
}

static void close_inbox(struct qp* qp) {
  struct inbox* inbox = qp->inbox;
  inbox->qpn = ~qp->verbs.qp_num;
  qp->device->bytes_out += inbox->bytes_out;
  qp->device->bytes_in += inbox->bytes_in;
  qp->peer_device->bytes_in += inbox->bytes_out;
  qp->peer_device->bytes_out += inbox->bytes_in;
  inbox->bytes_out = inbox->bytes_in = 0;
  empty_mail(inbox);
  inbox->qpn = 0;
  qp->inbox = NULL;
}

// The kernel has destroyed a dead handle's pairs, whatever it answers. Only the library's memory stays.
int ibv_destroy_qp(struct ibv_qp* verbs) {
  struct qp* qp = (struct qp*)verbs;
  if (qp->inbox) {
    pthread_spin_lock(&lock);
    detach(qp);
    pthread_spin_unlock(&lock);
    close_inbox(qp);
    if (qp->peer_fd >= 0) close(qp->peer_fd);
    unpin_queue(verbs->context, qp->pinned);
  }
  if (refuse_destroy(verbs->context)) return errno;
  free(qp->sends);
  free(qp->own.at);
  free(qp);
  return 0;
}
