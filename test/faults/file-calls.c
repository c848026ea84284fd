// Preloaded into a copy, in front of the calls that it makes for files. FILE_CALL_FAULT lists
// what to do, and each says on standard error that it did.
#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NEXT(name) ((typeof(name)*)dlsym(RTLD_NEXT, #name))

// Only the test's files have this size.
enum { MARKED_SIZE = 1234, MAX_SYNCS = 4096 };

static atomic_int syncing;
static _Atomic ino_t synced[MAX_SYNCS];
static atomic_int syncs;

static bool fires(const char* fault) {
  const char* wanted = getenv("FILE_CALL_FAULT");
  if (!wanted || !strstr(wanted, fault)) return false;
  fprintf(stderr, "fault: %s\n", fault);
  return true;
}

static int fail_with(int error) {
  errno = error;
  return -1;
}

// A network file system's round trip. It is for benchmarks, so it says nothing.
static void wait_for_server(void) {
  if (getenv("FILE_CALL_DELAY_US")) usleep(atoi(getenv("FILE_CALL_DELAY_US")));
}

int symlink(const char* target, const char* path) { return wait_for_server(), NEXT(symlink)(target, path); }
int rename(const char* from, const char* to) { return wait_for_server(), NEXT(rename)(from, to); }
int mkdir(const char* path, mode_t mode) { return wait_for_server(), NEXT(mkdir)(path, mode); }

int fsync(int fd) {
  wait_for_server();
  struct stat status;
  if (fstat(fd, &status) != 0) return NEXT(fsync)(fd);
  if (S_ISDIR(status.st_mode)) return fires("failed-folder-sync") ? fail_with(EIO) : NEXT(fsync)(fd);
  if (fires("failed-sync")) return fail_with(EIO);
  if (fires("slow-sync")) {
    // The first waits for company, or for 20 s if that never comes.
    fprintf(stderr, "syncing at once: %d\n", ++syncing);
    for (int waits = 0; syncing < 2 && syncs == 0 && waits < 2000; waits++) usleep(10000);
    syncs++;
    syncing--;
  }
  synced[syncs++ % MAX_SYNCS] = status.st_ino;
  return NEXT(fsync)(fd);
}

static void say_if_synced(int from_folder, const char* from) {
  struct stat status;
  bool is_synced = false;
  if (fstatat(from_folder, from, &status, 0) == 0)
    for (int index = 0; index < MAX_SYNCS; index++) is_synced |= synced[index] == status.st_ino;
  fprintf(stderr, "named %s it was synced\n", is_synced ? "after" : "before");
}

int renameat(int from_folder, const char* from, int to_folder, const char* to) {
  say_if_synced(from_folder, from);
  return NEXT(renameat)(from_folder, from, to_folder, to);
}

int linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) {
  say_if_synced(from_folder, from);
  const int rival = fires("rival") ? openat(to_folder, to, O_WRONLY | O_CREAT, 0644) : -1;
  if (rival >= 0 && (write(rival, "the rival", 9) != 9 || close(rival) != 0)) perror("file-calls");
  return fires("no-links") ? fail_with(EPERM) : NEXT(linkat)(from_folder, from, to_folder, to, flags);
}

int link(const char* from, const char* to) { return linkat(AT_FDCWD, from, AT_FDCWD, to, 0); }

static bool is_in_destination(int fd) {
  char link[32];
  char path[PATH_MAX] = {0};
  snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  return readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/destination");
}

int fstatat64(int folder, const char* name, struct stat64* status, int flags) {
  if (!is_in_destination(folder) || !fires("no-case")) return NEXT(fstatat64)(folder, name, status, flags);
  char folded[NAME_MAX + 1] = {0};
  for (int at = 0; at < NAME_MAX && name[at]; at++) folded[at] = tolower(name[at]);
  return NEXT(fstatat64)(folder, folded, status, flags);
}

int fchmod(int fd, mode_t mode) { return fires("no-modes") ? fail_with(EPERM) : NEXT(fchmod)(fd, mode); }

int chmod(const char* path, mode_t mode) { return fires("no-modes") ? fail_with(EPERM) : NEXT(chmod)(path, mode); }

ssize_t pwrite64(int fd, const void* bytes, size_t size, off64_t position) {
  if (is_in_destination(fd) && fires("quota")) return fail_with(EDQUOT);
  return NEXT(pwrite64)(fd, bytes, size, position);
}

ssize_t write(int fd, const void* bytes, size_t size) {
  if (is_in_destination(fd) && fires("quota")) return fail_with(EDQUOT);
  return NEXT(write)(fd, bytes, size == MARKED_SIZE && fires("short-write") ? size / 2 : size);
}

// A writer changes the file's first byte just after it has first been read.
ssize_t pread64(int fd, void* into, size_t size, off64_t position) {
  const ssize_t count = NEXT(pread64)(fd, into, size, position);
  if (size != MARKED_SIZE || *(char*)into == '!' || !fires("rewritten")) return count;
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
  const int writer = open(path, O_WRONLY);
  if (pwrite(writer, "!", 1, 0) != 1) perror("file-calls");
  close(writer);
  return count;
}
