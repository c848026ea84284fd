#include "process/process_memory.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>

namespace pindown {
namespace {

// MADV_POPULATE_WRITE, of Linux 5.14, which older headers lack.
constexpr int populateWrite = 23;

size_t pageSize() {
  return static_cast<size_t>(sysconf(_SC_PAGESIZE));
}

double toNumber(rlim_t limit) {
  return limit == RLIM_INFINITY ? HUGE_VAL : static_cast<double>(limit);
}

// The root of a rootless container has CAP_IPC_LOCK, and the kernel does not honour it. A locked mapping is
// judged by the same rule as a registration, and one that allows no access takes no memory.
bool mayExceed(rlim_t limit) {
  const size_t length = limit + pageSize();
  void* probe =
      mmap(nullptr, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_LOCKED, -1, 0);
  if (probe == MAP_FAILED) return false;
  munmap(probe, length);
  return true;
}

// Has the kernel add 0 to a word atomically, which changes nothing and cannot crash.
bool isWritable(uint8_t* page) {
  uint32_t unused = 0;
  const auto addZero = FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0);
  return syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, nullptr, page, addZero) >= 0 ||
         errno != EFAULT;
}

}  // namespace

napi_value memoryLimits(const Call& call) {
  rlimit memlock{};
  checkResult("getrlimit", getrlimit(RLIMIT_MEMLOCK, &memlock));
  struct sysinfo host {};
  const bool knowsHost = sysinfo(&host) == 0;

  auto limits = Napi::Object::New(call.env);
  limits.Set("soft", toNumber(memlock.rlim_cur));
  limits.Set("hard", toNumber(memlock.rlim_max));
  limits.Set("exempt", memlock.rlim_cur != RLIM_INFINITY && mayExceed(memlock.rlim_cur));
  limits.Set("physical", knowsHost ? static_cast<double>(host.totalram) * host.mem_unit : HUGE_VAL);
  return limits;
}

napi_value descriptorLimit(const Call& call) {
  rlimit descriptors{};
  checkResult("getrlimit", getrlimit(RLIMIT_NOFILE, &descriptors));
  return Napi::Number::New(call.env, toNumber(descriptors.rlim_cur));
}

napi_value prepareToWrite(const Call& call) {
  const auto bytes = call.argument(0, "bytes").bytes();
  const auto end = call.argument(2, "end").integer<size_t>(bytes.length);
  const auto start = call.argument(1, "start").integer<size_t>(end);
  if (start == end) return Napi::Boolean::New(call.env, true);

  const size_t phase = reinterpret_cast<uintptr_t>(bytes.data + start) % pageSize();
  uint8_t* first = bytes.data + start - phase;
  const size_t length = phase + end - start;
  bool writable = true;
  // One error stands for read-only pages, for a device's memory and for an older kernel.
  if (madvise(first, length, populateWrite) != 0) {
    for (size_t at = 0; writable && at < length; at += pageSize()) writable = isWritable(first + at);
  }
  return Napi::Boolean::New(call.env, writable);
}

napi_value preferHugePages(const Call& call) {
  const auto bytes = call.argument(0, "bytes").bytes();
  const size_t phase = reinterpret_cast<uintptr_t>(bytes.data) % pageSize();
  // It is only advice, which a kernel without transparent huge pages refuses.
  if (bytes.length > 0) madvise(bytes.data - phase, phase + bytes.length, MADV_HUGEPAGE);
  return nullptr;
}

napi_value discardPages(const Call& call) {
  const auto bytes = call.argument(0, "bytes").bytes();
  const size_t head = (pageSize() - reinterpret_cast<uintptr_t>(bytes.data) % pageSize()) % pageSize();
  if (bytes.length > head)
    madvise(bytes.data + head, (bytes.length - head) / pageSize() * pageSize(), MADV_DONTNEED);
  return nullptr;
}

}  // namespace pindown
