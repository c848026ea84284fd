#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace pindown {

struct HashJob {
  const uint8_t* data;
  size_t length;
  uint64_t seed;
  uint64_t result;
};

// Shares a batch of jobs between its threads and the caller. It knows nothing of JavaScript.
class HashThreads {
 public:
  using Hash = uint64_t (*)(const void* data, size_t length, uint64_t seed);

  // Makes do with fewer threads if the system refuses some.
  HashThreads(size_t count, Hash hash);
  HashThreads(const HashThreads&) = delete;
  HashThreads& operator=(const HashThreads&) = delete;
  ~HashThreads();

  // Returns when every job is done. It waits only for jobs that a thread has begun, never for one to wake.
  void run(std::vector<HashJob>& jobs);

 private:
  void serve();
  // Takes the lock held, and returns with it held, when no job is left to begin.
  void work(std::unique_lock<std::mutex>& lock);

  Hash hash_;
  std::mutex mutex_;
  std::condition_variable jobsWaiting_;
  std::condition_variable jobsDone_;
  HashJob* next_ = nullptr;
  // Changed only under the lock. They are atomic so that a thread can spin on them without it.
  std::atomic<size_t> waiting_{0};
  std::atomic<size_t> unfinished_{0};
  std::atomic<bool> stopping_{false};
  std::vector<std::thread> threads_;
};

}  // namespace pindown
