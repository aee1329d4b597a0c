#include "server/thread_pool.h"

#include <pthread.h>
#include <sys/resource.h>

#include <utility>

namespace tandem::server {
namespace {

// On Linux, both settings affect only the calling thread. If the system refuses them, the thread
// keeps its priority.
void LowerThreadPriority() {
  const sched_param parameters{};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &parameters);
  setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + 5);
}

}  // namespace

ThreadPool::ThreadPool(int threads, Priority priority) {
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this, priority] { Work(priority); });
}

void ThreadPool::Post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  if (stopped_) return;
  tasks_.push_back(std::move(task));
  changed_.notify_one();
}

void ThreadPool::Stop() {
  std::unique_lock lock(mutex_);
  stopped_ = true;
  const auto dropped = std::exchange(tasks_, {});
  lock.unlock();
  changed_.notify_all();
  threads_.clear();
}

void ThreadPool::Work(Priority priority) {
  if (priority == Priority::kBackground) LowerThreadPriority();
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return stopped_ || !tasks_.empty(); });
    if (stopped_) return;
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

}  // namespace tandem::server
