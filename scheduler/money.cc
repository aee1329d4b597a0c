#include "scheduler/money.h"

namespace tandem::scheduler {
namespace {

// `off_peak` is the fraction of the tokens that get the discount.
std::optional<double> Discounted(const Prices& prices, const TokenCounts& tokens, double off_peak) {
  if (!prices.any()) return std::nullopt;
  const double full = tokens.cached * prices.input_hit.value_or(0) +
                      (tokens.input - tokens.cached) * prices.input_miss.value_or(0) +
                      tokens.output * prices.output.value_or(0);
  return full / 1e6 * (1 - off_peak * prices.off_peak_discount);
}

}  // namespace

bool DailyWindow::Contains(int64_t unix_seconds) const {
  const int64_t minute = unix_seconds / 60 % kMinutesInDay;
  return (minute - begin + kMinutesInDay) % kMinutesInDay < minutes();
}

std::optional<double> RevenueAt(const Prices& prices, const TokenCounts& tokens,
                                int64_t unix_seconds) {
  const bool off_peak = prices.off_peak && prices.off_peak->Contains(unix_seconds);
  return Discounted(prices, tokens, off_peak ? 1 : 0);
}

std::optional<double> Revenue(const Prices& prices, const TokenCounts& tokens) {
  const double minutes = prices.off_peak ? prices.off_peak->minutes() : 0;
  return Discounted(prices, tokens, minutes / kMinutesInDay);
}

double DeviceCost(double device_seconds, double hour_price) {
  return device_seconds / 3600 * hour_price;
}

std::optional<double> Margin(std::optional<double> revenue, double cost) {
  if (!revenue || cost <= 0) return std::nullopt;
  return (*revenue - cost) / cost;
}

}  // namespace tandem::scheduler
