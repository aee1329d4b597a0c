#include "worker/grammar/job_pool.h"

#include <algorithm>
#include <utility>

namespace tandem::worker {

JobPool::~JobPool() {
  for (std::jthread& thread : threads_) thread.request_stop();
}

void JobPool::Submit(Job job) {
  const std::lock_guard lock(mutex_);
  std::erase_if(queue_, [](const auto& each) { return each.second.stop.stop_requested(); });
  Enqueue(std::move(job));
  if (std::ssize(threads_) < std::min<int64_t>(max_threads_, running_ + std::ssize(queue_))) {
    threads_.emplace_back([this](const std::stop_token& stop) { Work(stop); });
  }
  changed_.notify_one();
}

void JobPool::HoldHeavyJobs(bool hold) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(held_, hold) && !hold) changed_.notify_all();
}

JobPool::Counts JobPool::counts() const {
  const std::lock_guard lock(mutex_);
  return {static_cast<int>(queue_.size()), running_, total_work_};
}

void JobPool::Enqueue(Job job) {
  const int64_t end = virtual_time_ + job.expected_work;
  queue_.emplace(end, std::move(job));
}

void JobPool::Work(const std::stop_token& stop) {
  const auto next = [this] {
    return std::ranges::find_if(queue_, [this](const auto& each) {
      return each.second.expected_work <= light_work_ || HasRoomForHeavyJob();
    });
  };
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return next() != queue_.end(); })) {
    if (stop.stop_requested()) return;
    Job job = std::move(queue_.extract(next()).mapped());
    if (job.stop.stop_requested()) continue;
    bool heavy = job.expected_work > light_work_;
    ++running_;
    if (heavy) ++running_heavy_;
    lock.unlock();

    WorkMeter meter([&](int64_t work) {
      if (stop.stop_requested() || job.stop.stop_requested()) return false;
      if (heavy || work <= light_work_) return true;
      const std::lock_guard promotion(mutex_);
      heavy = HasRoomForHeavyJob();
      if (heavy) ++running_heavy_;
      return heavy;
    });
    const bool again = !job.run(meter) && !job.stop.stop_requested();
    // What the job holds may be large, and is freed outside the lock.
    if (!again) job.run = nullptr;

    lock.lock();
    --running_;
    if (heavy) --running_heavy_;
    total_work_ += meter.used();
    virtual_time_ += meter.used() / (1 + running_ + std::ssize(queue_));
    if (again) {
      job.expected_work = 2 * light_work_;
      Enqueue(std::move(job));
    }
    // This thread may take a light job next, and leave its room for a heavy one to another.
    if (heavy) changed_.notify_one();
  }
}

}  // namespace tandem::worker
