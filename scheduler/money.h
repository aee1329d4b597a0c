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

// Prices in dollars per million tokens. A kind of token that has no price earns nothing, and with
// no price at all the revenue is unknown.
struct Prices {
  bool any() const { return input_hit || input_miss || output; }

  std::optional<double> input_hit;
  std::optional<double> input_miss;
  std::optional<double> output;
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
std::optional<double> RevenueAt(const Prices& prices, const TokenCounts& tokens,
                                int64_t unix_seconds);
// The revenue of tokens that are spread evenly over the day.
std::optional<double> Revenue(const Prices& prices, const TokenCounts& tokens);

double DeviceCost(double device_seconds, double hour_price);

// Returns (revenue - cost) / cost, or nothing if the revenue is unknown or there is no cost.
std::optional<double> Margin(std::optional<double> revenue, double cost);

}  // namespace tandem::scheduler
