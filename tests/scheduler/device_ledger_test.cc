#include "scheduler/device_ledger.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

namespace tandem::scheduler {
namespace {

constexpr double kDollarASecond = 3600;

double DollarsOf(const DeviceLedger::Booking& booking) {
  return booking.pools[0].dollars + booking.pools[1].dollars;
}

TEST(DeviceLedger, DividesADeviceAmongThePoolsByTheirRanks) {
  DeviceLedger ledger;
  ledger.Add("prefill", 0, {"cpu"}, kDollarASecond);
  ledger.Add("decode", 1, {"cpu", "cpu", "cpu", "gpu"}, kDollarASecond);
  EXPECT_EQ(ledger.devices(), 2);
  EXPECT_EQ(ledger.FractionOfDevice("decode"), (0.25 * 3 + 1) / 4);
  const DeviceLedger::Booking booking = ledger.Report("decode", 100, /*uptime=*/8, /*share=*/8);
  EXPECT_EQ(booking.pools[0].dollars, 2);
  EXPECT_EQ(booking.pools[1].dollars, 6 + 8);
  EXPECT_EQ(DollarsOf(ledger.Report("prefill", 100, 8, 8)), 0);

  ledger.Remove("decode");
  EXPECT_EQ(ledger.devices(), 1);
  EXPECT_EQ(ledger.Report("prefill", 105, 13, 5).pools[0].dollars, 5);
}

TEST(DeviceLedger, AWorkerThatComesBackIsBookedForItsAbsenceOnly) {
  DeviceLedger ledger;
  ledger.Add("a", 0, {"cpu"}, kDollarASecond);
  ledger.Report("a", 1000, 1000, 1000);
  ledger.Remove("a");
  ledger.Add("a", 0, {"cpu"}, kDollarASecond);
  EXPECT_EQ(DollarsOf(ledger.Report("a", 1006, 1006, 6)), 6);
}

TEST(DeviceLedger, TwoRoutersBookALoadingTimeOnceWhicheverEachWorkerJoinsFirst) {
  std::array<DeviceLedger, 2> routers;
  double dollars = 0;
  for (const int worker : {0, 1}) {
    const std::string id = std::to_string(worker);
    for (const int router : {worker, 1 - worker}) {
      routers[router].Add(id, worker, {"cpu"}, kDollarASecond);
      dollars += DollarsOf(routers[router].Report(id, 60, 60, router == worker ? 60 : 0));
    }
  }
  for (DeviceLedger& router : routers) {
    for (const char* id : {"0", "1"}) dollars += DollarsOf(router.Report(id, 70, 70, 5));
  }
  EXPECT_EQ(dollars, 70);
}

// Workers start, join and leave at random, in tenths of a second.
TEST(DeviceLedger, BooksTheTimeInWhichADeviceHadAnyWorker) {
  struct Life {
    int device, start, join, end;
  };
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<Life> lives(1 + below(6));
    for (Life& life : lives) {
      life = {.device = below(2), .start = below(60)};
      life.join = life.start + 1 + below(20);
      life.end = life.join + below(30);
    }
    // The ledger remembers one unbroken span, so a worker that loads across a gap is left out.
    std::ranges::sort(lives, {}, &Life::join);
    if (!std::ranges::is_sorted(lives, {}, &Life::start)) continue;

    DeviceLedger ledger;
    double booked = 0;
    double used = 0;
    for (int tick = 0; tick < 120; ++tick) {
      std::array<bool, 2> in_use{};
      for (size_t i = 0; i < lives.size(); ++i) {
        const Life& life = lives[i];
        const std::string id = std::to_string(i);
        in_use[life.device] |= life.start < tick && tick <= life.end;
        if (tick == life.join)
          ledger.Add(id, below(2), {std::to_string(life.device)}, kDollarASecond);
        const double uptime = 0.1 * (tick - life.start);
        booked +=
            DollarsOf(ledger.Report(id, 0.1 * tick, uptime, tick == life.join ? uptime : 0.1));
        if (tick == life.end) ledger.Remove(id);
      }
      used += 0.1 * static_cast<double>(std::ranges::count(in_use, true));
    }
    ASSERT_NEAR(booked, used, 1e-6) << "trial " << trial;
  }
}

}  // namespace
}  // namespace tandem::scheduler
