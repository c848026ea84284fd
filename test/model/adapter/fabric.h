// The fabric: a file that every process maps. It holds the devices, and whatever one queue pair needs of
// another. Each table's entry begins with its number, which is 0 while the entry is free.
#pragma once

#include <infiniband/verbs.h>
#include <limits.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define NEVER UINT64_MAX
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define ACQUIRE(x) atomic_load_explicit(&(x), memory_order_acquire)
#define RELEASE(x, value) atomic_store_explicit(&(x), value, memory_order_release)

enum { MAX_DEVICES = 2048, MAX_QP = 16384, MAX_CQ = 16384, MAX_MR = 1 << 18 };
enum { MAX_GIDS = 16, MAX_PKEYS = 8, MAX_SGE = 8, MAX_INLINE = 256, PAGE = 4096 };
enum { PACKETS = 1024, RING_BYTES = 1 << 20, MAX_RING_PAYLOAD = 32768 };

// An adapter with one port. profiles.js explains the fields that describe it.
struct device {
  uint32_t host, network;
  char name[IBV_SYSFS_NAME_MAX], sysfs[IBV_SYSFS_PATH_MAX];
  uint32_t node_type, transport, vendor, guid;
  uint32_t link_layer, lid, mtu, speed, width, gbps, max_message;
  uint32_t max_requests, max_send_sge, max_receive_sge, max_read_sge, max_inline, max_posted_reads;
  bool has_rc, needs_grh, obeys_memlock, is_mlx5, relaxed_only, checks_pair_access, sets_errno;
  uint32_t gid_table_length, gid_count, pkey_count;
  struct ibv_gid_entry gids[MAX_GIDS];
  uint16_t pkeys[MAX_PKEYS];

  // Read for every packet. A failure begins a new generation, and the handles of older ones are dead.
  alignas(64) _Atomic uint64_t down_since, failed_at;
  _Atomic int64_t bytes_until_cut;
  _Atomic uint32_t generation;
  _Atomic bool absent;

  // The bytes are those of destroyed pairs. A live pair counts its own.
  alignas(64) _Atomic uint64_t bytes_out, bytes_in, port_queries, registrations, open_handles;
};

struct region {
  _Atomic uint32_t key;
  uint32_t pd, access, device;
  uint64_t iova, length;
  char* address;
  pid_t pid;
};

// A completion queue as others see it.
struct bell {
  alignas(64) _Atomic uint32_t number;
  int fd;
  // A completion before this time must write to `fd`, so 0 means unarmed.
  _Atomic uint64_t wake_at;
  // A bit for each dozing inbox that has had a packet.
  _Atomic bool any_roused;
  _Atomic uint64_t roused[MAX_QP / 64];
};

// The payload is in the ring, or is for the receiver to pull from addresses in the ring, or is not carried.
enum carriage { IN_RING, PULLED, NOT_CARRIED };

struct packet {
  alignas(64) _Atomic uint64_t count;  // Written last.
  uint64_t due;
  uint64_t start, end;  // Running totals of the ring's bytes.
  uint32_t length, immediate;
  uint8_t opcode, carriage, pieces;
};

// A queue pair as others see it.
struct inbox {
  alignas(PAGE) _Atomic uint32_t qpn;  // Inverted in the error state: still taken, but deaf.
  _Atomic uint32_t remote_qpn;         // Set when it is ready to receive, after `route`.
  _Atomic bool dozing;
  uint32_t pd, access, bell, device, generation, peer_device, pkey, max_inline;
  pid_t pid;
  struct ibv_ah_attr route;
  alignas(128) _Atomic uint64_t packets_taken, bytes_taken;
  alignas(128) uint64_t bytes_out, bytes_in;  // Moved by this pair's own requests.
  struct {
    alignas(PAGE) struct packet packets[PACKETS];
    char ring[RING_BYTES + MAX_RING_PAYLOAD];  // A payload overhangs the end rather than wrap.
  } mail;
};

struct fabric {
  char folder[PATH_MAX / 2];
  pid_t creator;
  _Atomic uint32_t device_count, last_pd, last_bell, last_region, last_inbox;
  struct device devices[MAX_DEVICES];
  struct bell bells[MAX_CQ];
  struct region regions[MAX_MR];
  struct inbox inboxes[MAX_QP];
};

// Each open handle reads its asynchronous events, a byte each, from a FIFO: the fabric's folder, the device's
// index, and a name of its own.
#define EVENTS_PATH "%s/events/%u-%s"
// Follows a device's last event.
enum { EVENTS_BROKEN = 0xff };

uint64_t now_ns(void);

// Maps the fabric in `folder`. Returns NULL, with errno, on failure.
struct fabric* map_fabric(const char* folder, bool create);

// Takes a free entry of a table and returns its number, or 0 if the table is full.
#define CLAIM(table, last) claim((char*)(table), sizeof *(table), sizeof(table) / sizeof *(table), &(last))
uint32_t claim(char* table, size_t size, uint32_t count, _Atomic uint32_t* last);

void set_port(struct fabric* fabric, struct device* device, bool up, uint64_t when);
void fail_device(struct fabric* fabric, struct device* device);
