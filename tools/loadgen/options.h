// The options of `tandem bench`. docs/bench.md explains each flag.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "scheduler/money.h"
#include "tools/loadgen/url.h"

namespace tandem::loadgen {

inline constexpr int kMaxTokens = 1 << 24;

struct Lengths {
  int mean = 0;
  // The standard deviation, divided by the mean.
  double spread = 0;
  int max = kMaxTokens;
};

struct LoadOptions {
  // A trace file. Empty for a synthetic load.
  std::string replay;
  double length_scale = 1;

  Lengths input = {.mean = 512};
  Lengths output = {.mean = 128};
  int shared_prefix = 0;
  int prefixes = 1;
  // The standard deviation of the time between arrivals, divided by its mean.
  double arrival_spread = 1;

  // At most one of these lists has several values. There is one run for each of those values.
  std::vector<double> rates;
  std::vector<int> concurrencies;
  std::vector<double> time_scales;

  std::optional<int> requests;
  // How long a run sends requests, in seconds.
  std::optional<double> duration;
  int warmup = 0;
};

// The latency targets for goodput, in milliseconds.
struct Targets {
  std::optional<double> ttft;
  std::optional<double> tpot;
};

struct Prices {
  scheduler::Prices tokens;
  std::optional<double> device_hour;
  std::optional<int> devices;
};

struct Options {
  // If this is unset, requests go over gRPC.
  std::optional<Url> url;
  std::string model;
  // A JSON object that is merged into each request.
  std::string extra_body = "{}";
  // The limit for one request, in seconds.
  double timeout = 600;
  std::optional<uint64_t> seed;
  LoadOptions load;
  Targets targets;
  Prices prices;
  std::string json_file;
  std::string html_file;
};

}  // namespace tandem::loadgen
