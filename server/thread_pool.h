#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace tandem::server {

// Runs tasks in the order in which they were posted. Thread-safe.
class ThreadPool {
 public:
  // A background thread lets others on its core go first. Beside one that is always busy, it still
  // gets a quarter of the time.
  enum class Priority { kNormal, kBackground };

  explicit ThreadPool(int threads, Priority priority = Priority::kNormal);
  ~ThreadPool() { Stop(); }

  void Post(std::function<void()> task);
  // Waits for the tasks that have begun. The others, and those posted later, never run.
  void Stop();

 private:
  void Work(Priority priority);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  bool stopped_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace tandem::server
