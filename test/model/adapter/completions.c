// Completion queues. One holds no entries: a poll asks its pairs what is due. So a destroyed pair's
// completions vanish, as on mlx5. A channel is an edge-triggered epoll set of its queues' bells and timers.
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "adapter.h"

// A completion this near is waited for, since a timer would be late.
enum { SOON_NS = 4000 };
// On a queue with more users than a few pairs, an inbox that stays empty dozes until its peer rouses it.
enum { FEW_USERS = 16, POLLS_TO_DOZE = 64 };

static struct qp* pair_of_inbox[MAX_QP];

static void ring_bell(struct bell* bell, int fd, uint64_t due) {
  if (due >= bell->wake_at || !atomic_exchange(&bell->wake_at, 0)) return;
  stats.wakes++;
  eventfd_write(fd, 1);
}

void wake_own(struct ibv_cq* cq, uint64_t due) {
  struct bell* bell = ((struct cq*)cq)->bell;
  ring_bell(bell, bell->fd, due);
}

void wake_peer(struct qp* qp, uint64_t due) {
  if (qp->peer->dozing && atomic_exchange(&qp->peer->dozing, false)) {
    const size_t index = qp->peer - fabric->inboxes;
    qp->peer_bell->roused[index / 64] |= 1ull << index % 64;
    qp->peer_bell->any_roused = true;
  }
  ring_bell(qp->peer_bell, qp->peer_fd, due);
}

void list_sender(struct qp* qp) {
  if (qp->is_sender) return;
  struct cq* cq = (struct cq*)qp->verbs.send_cq;
  qp->is_sender = true;
  qp->next_sender = cq->senders;
  cq->senders = qp;
}

void list_receiver(struct qp* qp) {
  if (qp->is_receiver) return;
  struct cq* cq = (struct cq*)qp->verbs.recv_cq;
  qp->is_receiver = true;
  qp->empty_polls = 0;
  qp->next_receiver = cq->receivers;
  cq->receivers = qp;
}

void attach(struct qp* qp) {
  ((struct cq*)qp->verbs.send_cq)->users++;
  ((struct cq*)qp->verbs.recv_cq)->users++;
  pair_of_inbox[qp->inbox - fabric->inboxes] = qp;
  list_receiver(qp);
}

void detach(struct qp* qp) {
  struct cq *send_cq = (struct cq*)qp->verbs.send_cq, *recv_cq = (struct cq*)qp->verbs.recv_cq;
  struct qp** at = &send_cq->senders;
  while (*at && *at != qp) at = &(*at)->next_sender;
  if (*at) *at = qp->next_sender;
  at = &recv_cq->receivers;
  while (*at && *at != qp) at = &(*at)->next_receiver;
  if (*at) *at = qp->next_receiver;
  pair_of_inbox[qp->inbox - fabric->inboxes] = NULL;
  send_cq->users--;
  recv_cq->users--;
}

static void list_roused(struct cq* cq) {
  if (!cq->bell->any_roused || !atomic_exchange(&cq->bell->any_roused, false)) return;
  for (int word = 0; word < MAX_QP / 64; word++) {
    if (!cq->bell->roused[word]) continue;
    for (uint64_t bits = atomic_exchange(&cq->bell->roused[word], 0); bits; bits &= bits - 1) {
      struct qp* qp = pair_of_inbox[word * 64 + __builtin_ctzll(bits)];
      if (qp) list_receiver(qp);
    }
  }
}

// Either this sees a new packet, or its sender sees the inbox dozing.
static bool dozes(struct cq* cq, struct qp* qp) {
  if (cq->users <= FEW_USERS || ++qp->empty_polls < POLLS_TO_DOZE) return false;
  qp->empty_polls = 0;
  qp->inbox->dozing = true;
  return !waiting_packet(qp) && next_receive_due(qp) == NEVER;
}

int poll_cq(struct ibv_cq* verbs, int most, struct ibv_wc* wc) {
  if (is_dead(verbs->context)) return 0;
  struct cq* cq = (struct cq*)verbs;
  uint64_t now = 0;
  int count = 0;
  pthread_spin_lock(&lock);
  for (struct qp **at = &cq->senders, *qp; (qp = *at);) {
    while (count < most && finish_send(qp, wc + count, &now)) count++;
    qp->is_sender = qp->finished < qp->posted;
    if (qp->is_sender) {
      at = &qp->next_sender;
    } else {
      *at = qp->next_sender;
    }
  }
  list_roused(cq);
  for (struct qp **at = &cq->receivers, *qp; (qp = *at);) {
    for (; count < most && finish_receive(qp, wc + count, &now); count++) qp->empty_polls = 0;
    qp->is_receiver = !dozes(cq, qp);
    if (qp->is_receiver) {
      at = &qp->next_receiver;
    } else {
      *at = qp->next_receiver;
    }
  }
  // An adapter would have raised the event before the completion could be polled.
  if (count && cq->armed) {
    cq->armed = false;
    cq->owes_event = true;
    wake_own(verbs, 0);
  }
  pthread_spin_unlock(&lock);
  return count;
}

static uint64_t next_due(struct cq* cq) {
  if (is_dead(cq->verbs.context)) return NEVER;
  uint64_t first = NEVER;
  for (struct qp* qp = cq->senders; qp; qp = qp->next_sender) {
    const uint64_t due = next_send_due(qp);
    first = MIN(first, due);
  }
  list_roused(cq);
  for (struct qp* qp = cq->receivers; qp; qp = qp->next_receiver) {
    const uint64_t due = next_receive_due(qp);
    first = MIN(first, due);
  }
  return first;
}

// Asks to be woken by new packets, and by a timer for what is in flight. Returns the time of a completion
// that is too near for a timer, or else NEVER.
static uint64_t listen_for(struct cq* cq) {
  cq->bell->wake_at = NEVER;
  uint64_t due = next_due(cq), listening = NEVER;
  if (due == NEVER || due <= now_ns() + SOON_NS) return due;
  const struct itimerspec timer = {.it_value = {due / 1000000000, due % 1000000000}};
  stats.timers++;
  timerfd_settime(cq->timer, TFD_TIMER_ABSTIME, &timer, NULL);
  atomic_compare_exchange_strong(&cq->bell->wake_at, &listening, due);
  return NEVER;
}

int req_notify_cq(struct ibv_cq* verbs, int solicited_only) {
  if (!verbs->channel) return 0;
  struct cq* cq = (struct cq*)verbs;
  pthread_spin_lock(&lock);
  stats.arms++;
  cq->armed = true;
  wake_own(verbs, listen_for(cq));
  pthread_spin_unlock(&lock);
  return 0;
}

// When the queue's event falls, or NEVER if it was woken for nothing.
static uint64_t take_event(struct cq* cq) {
  pthread_spin_lock(&lock);
  const uint64_t due = cq->owes_event ? 0 : (cq->armed ? listen_for(cq) : NEVER);
  if (due != NEVER) {
    cq->armed = cq->owes_event = false;
    cq->bell->wake_at = 0;
  }
  pthread_spin_unlock(&lock);
  return due;
}

int ibv_get_cq_event(struct ibv_comp_channel* channel, struct ibv_cq** verbs, void** context) {
  for (int timeout = 0;;) {
    struct epoll_event event;
    const int ready = epoll_wait(channel->fd, &event, 1, timeout);
    if (ready < 0) return -1;
    if (ready == 0) {
      errno = EAGAIN;
      if (fcntl(channel->fd, F_GETFL) & O_NONBLOCK) return -1;
      timeout = -1;
      continue;
    }
    struct cq* cq = event.data.ptr;
    const uint64_t due = take_event(cq);
    if (due == NEVER) continue;
    spin_until(due);
    *verbs = &cq->verbs;
    *context = cq->verbs.cq_context;
    return 0;
  }
}

void ibv_ack_cq_events(struct ibv_cq* cq, unsigned count) {}

struct ibv_comp_channel* ibv_create_comp_channel(struct ibv_context* context) {
  if (is_dead(context)) return FAIL(EIO);
  const int fd = epoll_create1(EPOLL_CLOEXEC);
  if (fd < 0) return NULL;
  struct ibv_comp_channel* channel = malloc(sizeof *channel);
  *channel = (struct ibv_comp_channel){.context = context, .fd = fd};
  return channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel* channel) {
  close(channel->fd);
  free(channel);
  return 0;
}

struct ibv_cq* ibv_create_cq(struct ibv_context* context, int depth, void* user,
                             struct ibv_comp_channel* channel, int vector) {
  if (is_dead(context)) return FAIL(EIO);
  const uint64_t pinned = cq_bytes(context, depth);
  if (!pin_queue(context, pinned)) return FAIL(ENOMEM);
  const uint32_t number = CLAIM(fabric->bells, fabric->last_bell);
  if (!number) {
    unpin_queue(context, pinned);
    return FAIL(ENOMEM);
  }
  struct cq* cq = calloc(1, sizeof *cq);
  cq->verbs = (struct ibv_cq){
      .context = context, .channel = channel, .cq_context = user, .handle = number, .cqe = depth};
  cq->pinned = pinned;
  cq->bell = &fabric->bells[number % MAX_CQ];
  cq->bell->wake_at = 0;
  cq->bell->fd = cq->timer = -1;
  if (!channel) return &cq->verbs;

  cq->bell->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  cq->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
  if (cq->bell->fd < 0 || cq->timer < 0) give_up("a completion queue needs two descriptors");
  struct epoll_event event = {EPOLLIN | EPOLLET, {.ptr = cq}};
  epoll_ctl(channel->fd, EPOLL_CTL_ADD, cq->bell->fd, &event);
  epoll_ctl(channel->fd, EPOLL_CTL_ADD, cq->timer, &event);
  return &cq->verbs;
}

// The kernel has destroyed a dead handle's queues, whatever it answers. Only the library's memory stays.
int ibv_destroy_cq(struct ibv_cq* verbs) {
  struct cq* cq = (struct cq*)verbs;
  if (cq->users) return errno = EBUSY;
  if (cq->bell) {
    if (verbs->channel) {
      // Peers have copies of the descriptor, so closing it would not take it out of the set.
      epoll_ctl(verbs->channel->fd, EPOLL_CTL_DEL, cq->bell->fd, NULL);
      close(cq->bell->fd);
      close(cq->timer);
    }
    cq->bell->wake_at = 0;
    cq->bell->number = 0;
    cq->bell = NULL;
    unpin_queue(verbs->context, cq->pinned);
  }
  if (refuse_destroy(verbs->context)) return errno;
  free(cq);
  return 0;
}
