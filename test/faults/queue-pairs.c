// Watches the process's queue pairs, and strikes at a chosen send.
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "preload.h"

enum { NONE, FLIP_BYTE, REPEAT_BLOCK, FAIL_QUEUE_PAIRS, KILL, REFUSE };
enum { BLOCK = 512 };

Control fault_action;
Control fault_minLength;
Control fault_maxLength;
Control fault_sendsToSpare;
Control fault_strikesLeft;
Control fault_offset;

Control fault_sends;
Control fault_refusedSends;
Control fault_damagedSends;
Control fault_damagedAddress;
Control fault_failedQueuePairs;
Control fault_trafficClass = -1;
Control fault_serviceLevel = -1;

typedef int (*PostSend)(struct ibv_qp*, struct ibv_send_wr*, struct ibv_send_wr**);

typedef struct Copy {
  struct ibv_mr* region;
  struct ibv_sge segment;
  struct Copy* next;
} Copy;

typedef struct Pair {
  struct ibv_qp* queue_pair;
  // The device may read a damaged copy at any time until its pair is destroyed.
  Copy* copies;
  struct Pair* next;
} Pair;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static Pair* pairs;
// One provider to a process is enough for tests.
static PostSend real_post_send;

static Pair** find(const struct ibv_qp* queue_pair) {
  Pair** link = &pairs;
  while (*link && (*link)->queue_pair != queue_pair) link = &(*link)->next;
  return link;
}

static void give_up(const char* reason) {
  fprintf(stderr, "fault library: %s\n", reason);
  abort();
}

void fault_failQueuePairs(void) {
  pthread_mutex_lock(&lock);
  for (Pair* pair = pairs; pair; pair = pair->next) {
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};
    if (REAL(ibv_modify_qp)(pair->queue_pair, &attributes, IBV_QP_STATE) == 0) fault_failedQueuePairs++;
  }
  pthread_mutex_unlock(&lock);
}

// Points the request at a damaged copy, so that the sender's own bytes stay as they are.
static void damage(Pair* pair, struct ibv_send_wr* request, int64_t length) {
  const int64_t offset = fault_offset;
  uint8_t* bytes = malloc(length);
  Copy* copy = malloc(sizeof *copy);
  if (!bytes || !copy) give_up("out of memory");

  int64_t copied = 0;
  for (int index = 0; index < request->num_sge; index++) {
    const struct ibv_sge* segment = &request->sg_list[index];
    if (offset >= copied) fault_damagedAddress = segment->addr + offset - copied;
    memcpy(bytes + copied, (void*)(uintptr_t)segment->addr, segment->length);
    copied += segment->length;
  }
  if (fault_action == FLIP_BYTE) {
    bytes[offset] ^= 0xff;
  } else {
    memcpy(bytes + offset, bytes + offset - BLOCK, BLOCK);
  }

  struct ibv_mr* region = register_unseen(pair->queue_pair->pd, bytes, length);
  if (!region) give_up("cannot register the damaged copy");
  *copy = (Copy){region, {(uintptr_t)bytes, length, region->lkey}, pair->copies};
  pair->copies = copy;
  request->sg_list = &copy->segment;
  request->num_sge = 1;
  fault_damagedSends++;
}

// Returns the error with which to refuse the request, or 0.
static int strike_if_due(struct ibv_qp* queue_pair, struct ibv_send_wr* request) {
  int64_t length = 0;
  for (int index = 0; index < request->num_sge; index++) length += request->sg_list[index].length;
  if (length < fault_minLength || length > fault_maxLength) return 0;
  if (fault_sendsToSpare-- > 0) return 0;

  const int error = fault_action == REFUSE ? EINVAL : 0;
  if (error) {
    fault_refusedSends++;
  } else if (fault_action == KILL) {
    raise(SIGKILL);
  } else if (fault_action == FAIL_QUEUE_PAIRS) {
    fault_failQueuePairs();
  } else {
    damage(*find(queue_pair), request, length);
  }
  if (--fault_strikesLeft == 0) fault_action = NONE;
  return error;
}

static int post_send(struct ibv_qp* queue_pair, struct ibv_send_wr* chain, struct ibv_send_wr** refused) {
  for (struct ibv_send_wr* request = chain; request; request = request->next) fault_sends++;
  if (fault_action == NONE) return real_post_send(queue_pair, chain, refused);

  // One at a time, so that the sends before the chosen one really leave.
  int error = 0;
  pthread_mutex_lock(&lock);
  for (struct ibv_send_wr* request = chain; request && !error; request = request->next) {
    struct ibv_send_wr single = *request;
    single.next = NULL;
    if (fault_action != NONE) error = strike_if_due(queue_pair, &single);
    if (!error) error = real_post_send(queue_pair, &single, refused);
    if (error) *refused = request;
  }
  pthread_mutex_unlock(&lock);
  return error;
}

struct ibv_qp* ibv_create_qp(struct ibv_pd* domain, struct ibv_qp_init_attr* attributes) {
  struct ibv_qp* queue_pair = REAL(ibv_create_qp)(domain, attributes);
  if (!queue_pair) return NULL;
  Pair* pair = malloc(sizeof *pair);
  if (!pair) give_up("out of memory");

  pthread_mutex_lock(&lock);
  *pair = (Pair){queue_pair, NULL, pairs};
  pairs = pair;
  // ibv_post_send is inline, and calls through this table.
  struct ibv_context_ops* operations = &domain->context->ops;
  if (operations->post_send != post_send) {
    real_post_send = operations->post_send;
    operations->post_send = post_send;
  }
  pthread_mutex_unlock(&lock);
  return queue_pair;
}

int ibv_destroy_qp(struct ibv_qp* queue_pair) {
  pthread_mutex_lock(&lock);
  Pair** link = find(queue_pair);
  Pair* pair = *link;
  const int error = REAL(ibv_destroy_qp)(queue_pair);
  if (pair && !error) {
    *link = pair->next;
    while (pair->copies) {
      Copy* copy = pair->copies;
      pair->copies = copy->next;
      deregister_unseen(copy->region);
      free((void*)(uintptr_t)copy->segment.addr);
      free(copy);
    }
    free(pair);
  }
  pthread_mutex_unlock(&lock);
  return error;
}

int ibv_modify_qp(struct ibv_qp* queue_pair, struct ibv_qp_attr* attributes, int mask) {
  if (mask & IBV_QP_AV) {
    fault_trafficClass = attributes->ah_attr.grh.traffic_class;
    fault_serviceLevel = attributes->ah_attr.sl;
  }
  return REAL(ibv_modify_qp)(queue_pair, attributes, mask);
}
