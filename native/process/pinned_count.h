#pragma once

#include <cstdint>

namespace pindown {

// One thread's part of the process's count of pinned bytes.
class PinnedCount {
 public:
  PinnedCount() = default;
  PinnedCount(const PinnedCount&) = delete;
  PinnedCount& operator=(const PinnedCount&) = delete;
  ~PinnedCount() { refund(part_); }

  static int64_t total();
  bool charge(int64_t bytes, double limit);
  void refund(int64_t bytes);

 private:
  int64_t part_ = 0;
};

}  // namespace pindown
