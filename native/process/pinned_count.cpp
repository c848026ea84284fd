#include "process/pinned_count.h"

#include <algorithm>
#include <atomic>

namespace pindown {
namespace {

std::atomic<int64_t> processTotal{0};

}  // namespace

int64_t PinnedCount::total() {
  return processTotal;
}

bool PinnedCount::charge(int64_t bytes, double limit) {
  int64_t before = processTotal;
  int64_t after = 0;
  do {
    if (__builtin_add_overflow(before, bytes, &after) || static_cast<double>(after) > limit) return false;
  } while (!processTotal.compare_exchange_weak(before, after));
  part_ += bytes;
  return true;
}

void PinnedCount::refund(int64_t bytes) {
  const int64_t own = std::min(bytes, part_);
  part_ -= own;
  processTotal -= own;
}

}  // namespace pindown
