#include "scheduler/money.h"

#include <gmock/gmock.h>

#include <ctime>
#include <random>

namespace tandem::scheduler {
namespace {

// 27 February 2025, 00:00 UTC.
constexpr int64_t kMidnight = 1'740'614'400;
// DeepSeek's discount: 75% for R1, from 16:30 to 00:30 UTC.
constexpr Prices kWithNights{
    .output = 2.19, .off_peak = DailyWindow{16 * 60 + 30, 30}, .off_peak_discount = 0.75};
constexpr TokenCounts kMillionOut{.output = 1e6};

TEST(Money, TheDiscountBeginsAndEndsOnTheMinute) {
  const auto at = [](int hours, int minutes, int seconds) {
    return RevenueAt(kWithNights, kMillionOut, kMidnight + (hours * 3600 + minutes * 60 + seconds))
        .value();
  };
  EXPECT_DOUBLE_EQ(at(16, 29, 59), 2.19);
  EXPECT_DOUBLE_EQ(at(16, 30, 0), 0.5475);
  EXPECT_DOUBLE_EQ(at(0, 29, 59), 0.5475);
  EXPECT_DOUBLE_EQ(at(0, 30, 0), 2.19);
}

TEST(Money, AnEvenDayHasTheDiscountForTheWindowsShare) {
  EXPECT_DOUBLE_EQ(Revenue(kWithNights, kMillionOut).value(), (16 * 2.19 + 8 * 0.5475) / 24);
  EXPECT_EQ((DailyWindow{0, kMinutesInDay}.minutes()), kMinutesInDay);
}

TEST(Money, AWindowAgreesWithTheSystemsCalendar) {
  std::mt19937 random(1);
  for (int i = 0; i < 10'000; ++i) {
    const int begin = static_cast<int>(random() % kMinutesInDay);
    const int end = 1 + static_cast<int>(random() % kMinutesInDay);
    if (begin == end) continue;
    const std::time_t time = random();
    std::tm utc{};
    gmtime_r(&time, &utc);
    const int minute = 60 * utc.tm_hour + utc.tm_min;
    const bool inside =
        begin < end ? begin <= minute && minute < end : begin <= minute || minute < end;
    ASSERT_EQ((DailyWindow{begin, end}.Contains(time)), inside)
        << begin << " " << end << " " << time;
  }
}

TEST(Money, OnlyThePricesThatAreGivenEarn) {
  constexpr TokenCounts kTokens{.input = 3e6, .cached = 1e6, .output = 1e6};
  EXPECT_EQ(Revenue({}, kTokens), std::nullopt);
  EXPECT_EQ(Margin(RevenueAt({}, kTokens, kMidnight), 5), std::nullopt);
  EXPECT_EQ(Revenue({.input_miss = 4}, kTokens), 8);
  EXPECT_EQ(Revenue({.output = 0}, kTokens), 0);
}

TEST(Money, WithoutACostThereIsNoMargin) {
  EXPECT_EQ(Margin(5, 0), std::nullopt);
  EXPECT_EQ(Margin(0, 5), -1);
}

}  // namespace
}  // namespace tandem::scheduler
