// Pages are marked MADV_DONTFORK only for the length of each fork. A lasting mark, as `ibv_fork_init` makes,
// would slow every registration and use up vm.max_map_count. It would also take in the pages at a buffer's
// ends, which hold other data that the child needs before `exec`. If RDMAV_FORK_SAFE or another library has
// libibverbs make such marks anyway, each fork lifts them first.

#include "process/fork_guard.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <new>
#include <unordered_set>
#include <vector>

namespace pindown {
namespace {

// Each marked range can split a mapping in three, and a process may have 65,530 by default.
constexpr size_t maxRanges = 8192;

struct Range {
  uint8_t* start;
  uint8_t* end;
  [[nodiscard]] size_t length() const { return static_cast<size_t>(end - start); }
};

struct Guarded {
  std::mutex mutex;
  std::unordered_set<const HeldBytes*> bytes;
  std::vector<Range> marked;
};

Guarded& guarded();

// Joins the ranges that touch, as the segments of one buffer do.
std::vector<Range> joinedRanges() {
  std::vector<Range> ranges;
  for (const HeldBytes* bytes : guarded().bytes) {
    if (bytes->inPlace()) ranges.push_back({bytes->data(), bytes->data() + bytes->length()});
  }
  std::sort(ranges.begin(), ranges.end(), [](Range one, Range other) { return one.start < other.start; });
  std::vector<Range> joined;
  for (const Range range : ranges) {
    if (joined.empty() || range.start > joined.back().end) joined.push_back(range);
    joined.back().end = std::max(joined.back().end, range.end);
  }
  return joined;
}

// The pages that hold registered bytes and nothing else: the largest runs of them, if there are too many.
std::vector<Range> pagesToMark(const std::vector<Range>& ranges, uintptr_t pageSize) {
  std::vector<Range> pages;
  for (const Range range : ranges) {
    const size_t head = (pageSize - reinterpret_cast<uintptr_t>(range.start) % pageSize) % pageSize;
    const size_t tail = reinterpret_cast<uintptr_t>(range.end) % pageSize;
    if (range.length() > head + tail) pages.push_back({range.start + head, range.end - tail});
  }
  if (pages.size() > maxRanges) {
    std::sort(pages.begin(), pages.end(),
              [](Range one, Range other) { return one.length() > other.length(); });
    pages.resize(maxRanges);
  }
  return pages;
}

// A range that cannot be marked is copied, as it would have been anyway.
void beforeFork() noexcept {
  guarded().mutex.lock();
  try {
    const auto pageSize = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
    const auto ranges = joinedRanges();
    for (const Range range : ranges) {
      const size_t phase = reinterpret_cast<uintptr_t>(range.start) % pageSize;
      madvise(range.start - phase, phase + range.length(), MADV_DOFORK);
    }
    guarded().marked = pagesToMark(ranges, pageSize);
  } catch (const std::bad_alloc&) {
    return;
  }
  for (const Range range : guarded().marked) madvise(range.start, range.length(), MADV_DONTFORK);
}

void afterForkInParent() noexcept {
  for (const Range range : guarded().marked) madvise(range.start, range.length(), MADV_DOFORK);
  guarded().marked.clear();
  guarded().mutex.unlock();
}

void afterForkInChild() noexcept {
  guarded().marked.clear();
  guarded().mutex.unlock();
}

// Never destroyed, because other threads may close regions while the process exits.
Guarded& guarded() {
  static Guarded* const instance = new Guarded;
  return *instance;
}

}  // namespace

ForkGuard::ForkGuard(const HeldBytes& bytes) : bytes_(bytes) {
  // Not under the mutex, which a fork takes while it holds the lock that this call needs.
  [[maybe_unused]] static const int installed =
      pthread_atfork(beforeFork, afterForkInParent, afterForkInChild);
  const std::lock_guard lock(guarded().mutex);
  guarded().bytes.insert(&bytes_);
}

std::unique_lock<std::mutex> ForkGuard::holdOffForks() {
  return std::unique_lock(guarded().mutex);
}

ForkGuard::~ForkGuard() {
  const std::lock_guard lock(guarded().mutex);
  guarded().bytes.erase(&bytes_);
}

}  // namespace pindown
