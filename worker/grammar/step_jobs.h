#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace tandem::worker {

// Runs short jobs on other threads while a step's forward pass runs. Only the step loop calls it.
class StepJobs {
 public:
  // Threads are started as they are needed. With none, Finish runs all jobs.
  explicit StepJobs(int threads) : max_threads_(threads) {}

  void Submit(std::function<void()> job);
  // Returns once all jobs are done. It runs those that no thread has taken, so a step is not held
  // up by threads that get no core.
  void Finish();

 private:
  // Runs the queued jobs until there is none.
  void RunQueued(std::unique_lock<std::mutex>& lock);

  const int max_threads_;
  std::mutex mutex_;
  std::condition_variable_any has_jobs_;
  std::condition_variable all_done_;
  std::deque<std::function<void()>> queue_;
  int running_ = 0;
  std::vector<std::jthread> threads_;
};

}  // namespace tandem::worker
