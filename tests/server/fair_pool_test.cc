#include "server/frontend/fair_pool.h"

#include <gmock/gmock.h>

#include <atomic>
#include <deque>
#include <future>
#include <stdexcept>

namespace tandem::server {
namespace {

// A job that computes until it is stopped or released, or else sleeps meanwhile.
struct HeldJob {
  FairPool::Job For(std::string client, size_t bytes = 0, bool computes = true) {
    const auto work = [this, computes](const std::stop_token& stop) {
      ++runs;
      while (!released && !stop.stop_requested()) {
        if (!computes) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
      return released ? absl::OkStatus() : absl::CancelledError();
    };
    return {std::move(client), bytes, work,
            [this](const absl::Status& status) { result.set_value(status); }};
  }
  void AwaitRun() const {
    while (runs == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  absl::Status Result() { return result.get_future().get(); }

  std::atomic<int> runs = 0;
  std::atomic<bool> released = false;
  std::promise<absl::Status> result;
};

class FairPoolTest : public testing::Test {
 protected:
  HeldJob& Start(const std::string& client, size_t bytes = 0, bool computes = true) {
    HeldJob& job = jobs.emplace_back();
    tickets.push_back(pool.Post(job.For(client, bytes, computes)).value());
    return job;
  }

  static constexpr size_t kLarge = size_t{1} << 20;
  std::deque<HeldJob> jobs;
  FairPool pool{{.threads = 3,
                 .quick_time = std::chrono::milliseconds(4),
                 .max_client_bytes = 3 * kLarge,
                 .max_total_bytes = 4 * kLarge}};
  std::vector<FairPool::Ticket> tickets;
};

TEST_F(FairPoolTest, EndlessJobsKeepOutNeitherAQuickJobNorAnotherClientsHeavyOne) {
  for (int i = 0; i < 6; ++i) Start("greedy");
  Start("other", kLarge).AwaitRun();
  HeldJob& quick = Start("greedy");
  quick.released = true;
  EXPECT_EQ(quick.Result(), absl::OkStatus());

  for (HeldJob& job : jobs) job.released = true;
  for (int i = 0; i < 7; ++i) {
    EXPECT_EQ(jobs[i].Result(), absl::OkStatus());
    EXPECT_LE(jobs[i].runs, 2);
  }
  EXPECT_EQ(jobs[6].runs, 1);
}

TEST_F(FairPoolTest, ACancelledJobIsStoppedOrNeverRuns) {
  HeldJob& running = Start("a", kLarge);
  running.AwaitRun();
  HeldJob& waiting = Start("a", kLarge);
  tickets[1].reset();
  EXPECT_TRUE(absl::IsCancelled(waiting.Result()));
  tickets[0].reset();
  EXPECT_TRUE(absl::IsCancelled(running.Result()));
  EXPECT_EQ(running.runs, 1);
  EXPECT_EQ(waiting.runs, 0);
}

TEST_F(FairPoolTest, ClientsTakeTurns) {
  for (int i = 0; i < 3; ++i) Start("a", 0, /*computes=*/false).AwaitRun();
  HeldJob& earlier = Start("a", 0, /*computes=*/false);
  HeldJob& later = Start("b", 0, /*computes=*/false);
  jobs[0].released = true;
  later.AwaitRun();
  EXPECT_EQ(earlier.runs, 0);
}

TEST_F(FairPoolTest, OneClientCannotFillTheBacklog) {
  for (int i = 0; i < 3; ++i) Start("a", kLarge, /*computes=*/false);
  HeldJob refused;
  EXPECT_EQ(Message(pool.Post(refused.For("a", kLarge)).status()),
            "3 MiB of requests already wait to be read");
  Start("b", kLarge, /*computes=*/false).AwaitRun();
  EXPECT_EQ(Message(pool.Post(refused.For("c", kLarge)).status()),
            "4 MiB of requests already wait to be read");
  Start("a", 0, /*computes=*/false).AwaitRun();
  tickets[2].reset();
  Start("c", kLarge, /*computes=*/false);
}

TEST_F(FairPoolTest, AnExceptionFailsOnlyItsJob) {
  HeldJob& job = jobs.emplace_back();
  FairPool::Job throwing = job.For("a");
  throwing.work = [](const std::stop_token&) -> absl::Status { throw std::length_error("long"); };
  tickets.push_back(pool.Post(std::move(throwing)).value());
  EXPECT_EQ(job.Result(), Internal("the request could not be read: long"));
  Start("a").AwaitRun();
}

}  // namespace
}  // namespace tandem::server
