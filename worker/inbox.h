#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

namespace tandem::worker {

// A task queue. Other threads use it to get work done on the step loop, since only that thread may
// touch requests and pages.
class Inbox {
 public:
  // From any thread.
  void Post(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    posted_.notify_one();
  }

  // Runs what has been posted, in order. With `wait`, it first sleeps until there is something.
  void Run(bool wait) {
    std::vector<std::function<void()>> tasks;
    {
      std::unique_lock lock(mutex_);
      if (wait) posted_.wait(lock, [&] { return !tasks_.empty(); });
      tasks.swap(tasks_);
    }
    for (const auto& task : tasks) task();
  }

 private:
  std::mutex mutex_;
  std::condition_variable posted_;
  std::vector<std::function<void()>> tasks_;
};

}  // namespace tandem::worker
