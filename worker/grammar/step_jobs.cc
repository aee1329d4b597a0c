#include "worker/grammar/step_jobs.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <utility>

namespace tandem::worker {

void StepJobs::Submit(std::function<void()> job) {
  std::unique_lock lock(mutex_);
  queue_.push_back(std::move(job));
  const int64_t wanted = std::min<int64_t>(max_threads_, running_ + std::ssize(queue_));
  lock.unlock();
  has_jobs_.notify_one();
  if (std::ssize(threads_) >= wanted) return;
  threads_.emplace_back([this](const std::stop_token& stop) {
    // A thread of this policy does not take the core of the thread that wakes it, which is about to
    // launch the step.
    const sched_param no_priority{};
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &no_priority);
    std::unique_lock own(mutex_);
    while (has_jobs_.wait(own, stop, [this] { return !queue_.empty(); })) RunQueued(own);
  });
}

void StepJobs::Finish() {
  std::unique_lock lock(mutex_);
  RunQueued(lock);
  all_done_.wait(lock, [this] { return running_ == 0; });
}

void StepJobs::RunQueued(std::unique_lock<std::mutex>& lock) {
  while (!queue_.empty()) {
    std::function<void()> job = std::move(queue_.front());
    queue_.pop_front();
    ++running_;
    lock.unlock();
    std::exchange(job, nullptr)();
    lock.lock();
    if (--running_ == 0) all_done_.notify_one();
  }
}

}  // namespace tandem::worker
