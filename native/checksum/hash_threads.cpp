#include "checksum/hash_threads.h"

#include <chrono>
#include <system_error>

namespace pindown {
namespace {

// Longer than the gap between two batches of a stream, and about what sleeping and waking would cost.
constexpr std::chrono::microseconds spinTime{100};

template <typename Condition>
void spinThenWait(std::unique_lock<std::mutex>& lock, std::condition_variable& signal, Condition holds) {
  lock.unlock();
  const auto until = std::chrono::steady_clock::now() + spinTime;
  while (!holds() && std::chrono::steady_clock::now() < until) std::this_thread::yield();
  lock.lock();
  signal.wait(lock, holds);
}

}  // namespace

HashThreads::HashThreads(size_t count, Hash hash) : hash_(hash) {
  threads_.reserve(count);
  try {
    while (threads_.size() < count) threads_.emplace_back(&HashThreads::serve, this);
  } catch (const std::system_error&) {
    // The caller does every job that no thread takes.
  }
}

HashThreads::~HashThreads() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  jobsWaiting_.notify_all();
  for (auto& thread : threads_) thread.join();
}

void HashThreads::run(std::vector<HashJob>& jobs) {
  std::unique_lock lock(mutex_);
  next_ = jobs.data();
  unfinished_ = jobs.size();
  waiting_ = jobs.size();
  jobsWaiting_.notify_all();
  work(lock);
  spinThenWait(lock, jobsDone_, [this] { return unfinished_ == 0; });
}

void HashThreads::serve() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    work(lock);
    spinThenWait(lock, jobsWaiting_, [this] { return waiting_ > 0 || stopping_; });
  }
}

void HashThreads::work(std::unique_lock<std::mutex>& lock) {
  while (waiting_ > 0) {
    waiting_--;
    HashJob& job = *next_++;
    lock.unlock();
    job.result = hash_(job.data, job.length, job.seed);
    lock.lock();
    if (--unfinished_ == 0) jobsDone_.notify_one();
  }
}

}  // namespace pindown
