#include "cli/flags/price_flags.h"

#include <algorithm>

#include "cli/flags/setter.h"
#include "cli/flags/values.h"

namespace tandem::cli {
namespace {

constexpr double kMaxDollars = 1e6;
constexpr double kMaxMs = 1e9;

}  // namespace

std::vector<Flag> PriceFlags() {
  const server::RouterOptions defaults;
  const scheduler::Prices& prices = defaults.prices;
  return {
      {"price-input-hit", kRouter | kPrices, "USD", "Price of a million cached input tokens (none)",
       TANDEM_SET(router.prices.input_hit, ParseNumber(text, 0, kMaxDollars))},
      {"price-input-miss", kRouter | kPrices, "USD",
       "Price of a million uncached input tokens (none)",
       TANDEM_SET(router.prices.input_miss, ParseNumber(text, 0, kMaxDollars))},
      {"price-output", kRouter | kPrices, "USD", "Price of a million output tokens (none)",
       TANDEM_SET(router.prices.output, ParseNumber(text, 0, kMaxDollars))},
      {"off-peak", kRouter | kPrices, "HH:MM-HH:MM",
       "Daily window in UTC in which tokens are discounted (never)",
       TANDEM_SET(router.prices.off_peak, ParseDailyWindow(text))},
      {"off-peak-discount", kRouter | kPrices, "F",
       fmt::format("Fraction of the price that is taken off in that window ({})",
                   prices.off_peak_discount),
       TANDEM_SET(router.prices.off_peak_discount, ParseNumber(text, 0, 1))},
      {"device-hour-price", kWorker, "USD", "Hourly cost of one GPU, or of a machine's CPUs (0)",
       TANDEM_SET(worker.device_hour_price, ParseNumber(text, 0, kMaxDollars))},
      {"ttft-target", kRouter, "MS",
       fmt::format("Target for the time to first token ({})", defaults.targets.ttft_ms),
       TANDEM_SET(router.targets.ttft_ms, ParseNumber(text, 0.001, kMaxMs))},
      {"tpot-target", kRouter, "MS",
       fmt::format("Target for the time per output token ({})", defaults.targets.tpot_ms),
       TANDEM_SET(router.targets.tpot_ms, ParseNumber(text, 0.001, kMaxMs))},
      {"scale-window", kRouter, "SECONDS",
       fmt::format("How long demand must stay lower before a pool shrinks ({})",
                   defaults.scale_window_seconds),
       TANDEM_SET(router.scale_window_seconds, ParseInteger(text, 1, 86400))},
  };
}

absl::Status CheckPriceFlags(const Settings& settings) {
  const auto discount = std::ranges::find_if(settings.given, [](const FlagValue& value) {
    return value.flag->name == "off-peak-discount";
  });
  if (discount == settings.given.end() || settings.router.prices.off_peak) return absl::OkStatus();
  return InvalidArgument("{} needs --off-peak, the hours in which it holds", discount->origin);
}

}  // namespace tandem::cli
