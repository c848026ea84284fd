// A model of an RDMA adapter, preloaded in front of libibverbs. docs/internals/testing.md says what it
// models.
//
// No thread plays the adapter. A post puts a packet in the peer's inbox, stamped with the time at which it
// would arrive, and a poll delivers what is due. The only system calls on that path wake a queue that is
// armed.
//
// This header has what each process keeps to itself.
#pragma once

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "fabric.h"

#define FAIL(code) (errno = (code), NULL)

struct context {
  struct ibv_context verbs;
  struct device* device;
  uint32_t generation;
  uint32_t doorbells;  // Queues that share mlx5's page of doorbell records.
  char events_path[PATH_MAX];
};

// When a port's link is next free in this process, which has the whole of it.
struct link {
  uint64_t out, in;
};

struct send {
  uint64_t id, remote;
  uint64_t done, after;  // It completes at `done`, once the peer has taken `after` packets.
  uint32_t length, immediate, rkey;
  uint8_t opcode, status, pieces;
  bool signaled;
  struct iovec piece[MAX_SGE];
  char held[MAX_INLINE];
};

struct receive {
  uint64_t id;
  int pieces;
  struct ibv_sge piece[MAX_SGE];
};

struct receives {
  struct receive* at;
  uint32_t depth, mask, max_sge, pd;
  uint64_t posted, used;
};

struct srq {
  struct ibv_srq verbs;
  struct receives receives;
};

struct qp {
  struct ibv_qp verbs;
  struct ibv_qp_init_attr init;
  struct ibv_qp_attr attr;
  uint64_t pinned;

  // Its place in the lists of its completion queues.
  struct qp *next_sender, *next_receiver;
  bool is_sender, is_receiver;
  uint32_t empty_polls;

  struct inbox *inbox, *peer;
  struct device *device, *peer_device;
  uint32_t generation, peer_generation;
  struct bell* peer_bell;
  int peer_fd;
  pid_t peer_pid;
  bool routed;  // The two ends have been seen to address each other rightly.
  uint32_t tries;
  uint64_t retry_at;

  struct receives own, *receives;

  struct send* sends;
  uint64_t mask, posted, launched, finished, freed;
  uint64_t packets_sent, bytes_sent, packet_limit, byte_limit, last_pulled, busy_until;
  struct link* link;
  double ns_per_byte;
  bool halted;  // A request has failed, so no later one leaves.
};

struct cq {
  struct ibv_cq verbs;
  // Only the pairs that may have work, so that an idle pair costs a poll nothing, as on an adapter.
  struct qp *senders, *receivers;
  uint32_t users;
  struct bell* bell;
  uint64_t pinned;
  int timer;
  bool armed, owes_event;
};

// process.c
extern struct fabric* fabric;
extern struct settings {
  uint64_t latency, nocopy, reg, reg_page;
  double gbps;
} settings;
extern struct stats {
  uint64_t sends, writes, reads, copied, not_copied, arms, wakes, timers, regs, reg_ns;
} stats;
// Real providers also take a lock for each post and poll.
extern pthread_spinlock_t lock;
void join_fabric(void);
double setting(const char* name, double otherwise);
void spin_until(uint64_t time);
bool is_due(uint64_t time, uint64_t* now);
_Noreturn void give_up(const char* reason);

// devices.c
struct device* device_of(struct ibv_context* context);
bool is_dead(struct ibv_context* context);
int refuse_destroy(struct ibv_context* context);
const struct ibv_gid_entry* find_gid(const struct device* device, uint32_t index);

// memory.c
char* resolve(uint32_t key, uint32_t pd, uint64_t iova, uint64_t length, uint32_t access);

// memlock.c
uint32_t round_up_to_power(uint32_t count);
bool pin(struct ibv_context* context, uint64_t bytes);
void unpin(struct ibv_context* context, uint64_t bytes);
uint64_t cq_bytes(struct ibv_context* context, uint32_t depth);
uint64_t qp_bytes(struct ibv_context* context, const struct ibv_qp_cap* cap);
bool pin_queue(struct ibv_context* context, uint64_t bytes);
void unpin_queue(struct ibv_context* context, uint64_t bytes);

// paths.c
enum attempt { PASSES, WAITS, GIVES_UP };
int check_route(const struct device* device, const struct ibv_ah_attr* route);
uint64_t cut_since(const struct qp* qp);
bool path_is_open(struct qp* qp);
enum attempt try_path(struct qp* qp, uint64_t now);
void count_bytes(struct qp* qp, const struct send* send, uint64_t launched);

// send.c
int post_send(struct ibv_qp* qp, struct ibv_send_wr* wr, struct ibv_send_wr** bad);
bool finish_send(struct qp* qp, struct ibv_wc* wc, uint64_t* now);
uint64_t next_send_due(struct qp* qp);

// receive.c
struct receives make_receives(struct ibv_pd* pd, uint32_t depth, uint32_t max_sge);
int post_recv(struct ibv_qp* qp, struct ibv_recv_wr* wr, struct ibv_recv_wr** bad);
int post_srq_recv(struct ibv_srq* srq, struct ibv_recv_wr* wr, struct ibv_recv_wr** bad);
struct packet* waiting_packet(struct qp* qp);
bool finish_receive(struct qp* qp, struct ibv_wc* wc, uint64_t* now);
uint64_t next_receive_due(struct qp* qp);

// completions.c
void attach(struct qp* qp);
void detach(struct qp* qp);
void list_sender(struct qp* qp);
void list_receiver(struct qp* qp);
void wake_own(struct ibv_cq* cq, uint64_t due);
void wake_peer(struct qp* qp, uint64_t due);
int poll_cq(struct ibv_cq* cq, int most, struct ibv_wc* wc);
int req_notify_cq(struct ibv_cq* cq, int solicited_only);

// queue-pairs.c
void enter_error(struct qp* qp);
