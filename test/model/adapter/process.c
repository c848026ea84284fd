// A process's settings and counts, and how it joins the fabric.
#include <stdio.h>
#include <sys/prctl.h>

#include "adapter.h"

struct fabric* fabric;
struct settings settings;
struct stats stats;
pthread_spinlock_t lock;

void give_up(const char* reason) {
  fprintf(stderr, "model: %s (%s)\n", reason, strerror(errno));
  _exit(1);
}

double setting(const char* name, double otherwise) {
  return getenv(name) ? atof(getenv(name)) : otherwise;
}

static void join(void) {
  settings = (struct settings){
      .latency = setting("MODEL_LATENCY_NS", 1000),
      .gbps = setting("MODEL_GBPS", 0),
      .reg = setting("MODEL_REG_NS", 20000),
      .reg_page = setting("MODEL_REG_PAGE_NS", 100),
      .nocopy = setting("MODEL_NOCOPY", UINT32_MAX),
  };
  pthread_spin_init(&lock, PTHREAD_PROCESS_PRIVATE);
  fabric = map_fabric(getenv("MODEL_FABRIC") ?: "", false);
  if (!fabric) give_up("MODEL_FABRIC must name the folder of a fabric that test/model/fabric.js made");
  // Peers reach into this process's memory. Under Yama, that needs its consent to the creator's descendants.
  prctl(PR_SET_PTRACER, fabric->creator);
}

void join_fabric(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, join);
}

void spin_until(uint64_t time) {
  while (now_ns() < time) continue;
}

// `now` starts as 0, so the clock is read at most once in a poll, and not at all in an empty one.
bool is_due(uint64_t time, uint64_t* now) {
  if (*now == 0) *now = now_ns();
  return time <= *now;
}

__attribute__((destructor)) static void print_stats(void) {
  if (!fabric || !setting("MODEL_STATS", 0)) return;
  fprintf(stderr,
          "model: sends=%lu writes=%lu reads=%lu copied=%lu not_copied=%lu arms=%lu wakes=%lu timers=%lu "
          "regs=%lu reg_us=%lu\n",
          stats.sends, stats.writes, stats.reads, stats.copied, stats.not_copied, stats.arms, stats.wakes,
          stats.timers, stats.regs, stats.reg_ns / 1000);
}
