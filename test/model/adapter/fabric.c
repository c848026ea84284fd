// Maps the fabric, hands out its entries, and changes the state of its devices.
#include "fabric.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

uint64_t now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

// The file is sparse: only what is in use takes memory.
struct fabric* map_fabric(const char* folder, bool create) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/fabric", folder);
  int fd = open(path, O_RDWR | O_CLOEXEC | (create ? O_CREAT | O_EXCL : 0), 0600);
  if (fd < 0) return NULL;
  struct fabric* fabric = MAP_FAILED;
  if (!create || ftruncate(fd, sizeof *fabric) == 0) {
    fabric = mmap(NULL, sizeof *fabric, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  }
  close(fd);
  if (fabric == MAP_FAILED) return NULL;
  madvise(fabric, sizeof *fabric, MADV_DONTDUMP);
  if (create) {
    snprintf(fabric->folder, sizeof fabric->folder, "%s", folder);
    fabric->creator = getpid();
  }
  return fabric;
}

// Goes round the table, so an entry rests for a whole lap before it is used again, under a new number.
uint32_t claim(char* table, size_t size, uint32_t count, _Atomic uint32_t* last) {
  for (uint32_t tries = 0; tries < count; tries++) {
    uint32_t unused = 0, number = ++*last & 0xffffff;
    _Atomic uint32_t* entry = (void*)(table + number % count * size);
    if (number > 1 && atomic_compare_exchange_strong(entry, &unused, number)) return number;
  }
  return 0;
}

static void announce(struct fabric* fabric, struct device* device, const uint8_t* events, size_t count) {
  char pattern[PATH_MAX];
  snprintf(pattern, sizeof pattern, EVENTS_PATH, fabric->folder, (unsigned)(device - fabric->devices), "*");
  glob_t found;
  if (glob(pattern, GLOB_NOSORT, NULL, &found) != 0) return;
  for (size_t index = 0; index < found.gl_pathc; index++) {
    // Reading as well spares a SIGPIPE if the listener has gone.
    int fd = open(found.gl_pathv[index], O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0) continue;
    if (write(fd, events, count) < 0) perror("model: an event was lost");
    close(fd);
  }
  globfree(&found);
}

void set_port(struct fabric* fabric, struct device* device, bool up, uint64_t when) {
  if (up == (device->down_since == NEVER)) return;
  device->down_since = up ? NEVER : when;
  announce(fabric, device, &(uint8_t){up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR}, 1);
}

void fail_device(struct fabric* fabric, struct device* device) {
  device->absent = true;
  device->failed_at = now_ns();
  device->generation++;
  announce(fabric, device, (uint8_t[]){IBV_EVENT_DEVICE_FATAL, EVENTS_BROKEN}, 2);
}
