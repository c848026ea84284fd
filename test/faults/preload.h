// The fault library stands between the addon and libibverbs. faults.js reads and writes each `fault_` variable by name.
#pragma once

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdint.h>

typedef _Atomic int64_t Control;

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

// These go past the faults and the counts.
struct ibv_mr* register_unseen(struct ibv_pd* domain, void* bytes, size_t length);
void deregister_unseen(struct ibv_mr* region);
