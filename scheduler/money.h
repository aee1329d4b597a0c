// Computes the revenue of tokens and the cost of devices, in dollars.
#pragma once

#include <cstdint>
#include <optional>

namespace tandem::scheduler {

inline constexpr int kMinutesInDay = 24 * 60;

// A window in minutes after midnight, UTC. It includes `begin`, excludes `end`, and may span
// midnight.
struct DailyWindow {
  int begin = 0;
  int end = 0;

  int minutes() const { return (end - begin + kMinutesInDay - 1) % kMinutesInDay + 1; }
  bool Contains(int64_t unix_seconds) const;
};

// Prices in dollars per million tokens. The defaults are DeepSeek-R1's.
struct Prices {
  double input_hit = 0.14;
  double input_miss = 0.55;
  double output = 2.19;
  std::optional<DailyWindow> off_peak;
  // The fraction of each price that is taken off during `off_peak`.
  double off_peak_discount = 0.5;
};

struct TokenCounts {
  // `input` includes `cached`.
  double input = 0;
  double cached = 0;
  double output = 0;
};

// The revenue of tokens that are served at the given time.
double RevenueAt(const Prices& prices, const TokenCounts& tokens, int64_t unix_seconds);
// The revenue of tokens that are spread evenly over the day.
double Revenue(const Prices& prices, const TokenCounts& tokens);

double DeviceCost(double device_seconds, double hour_price);

// Returns (revenue - cost) / cost, or nothing if there is no cost.
std::optional<double> Margin(double revenue, double cost);

}  // namespace tandem::scheduler
