#include "server/thread_pool.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <future>
#include <utility>

namespace tandem::server {
namespace {

// The calling thread's policy and nice value.
using Scheduling = std::pair<int, int>;

Scheduling OwnPriority() { return {sched_getscheduler(0), getpriority(PRIO_PROCESS, 0)}; }

Scheduling PriorityIn(ThreadPool::Priority priority) {
  std::promise<Scheduling> seen;
  ThreadPool pool(1, priority);
  pool.Post([&] { seen.set_value(OwnPriority()); });
  return seen.get_future().get();
}

TEST(TaskPool, OnlyABackgroundPoolsThreadsLoseTheirPriority) {
  const Scheduling before = OwnPriority();
  EXPECT_EQ(PriorityIn(ThreadPool::Priority::kBackground),
            Scheduling(SCHED_BATCH, std::min(before.second + 5, 19)));
  EXPECT_EQ(PriorityIn(ThreadPool::Priority::kNormal), before);
  EXPECT_EQ(OwnPriority(), before);
}

}  // namespace
}  // namespace tandem::server
