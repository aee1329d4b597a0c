// The options of `tandem plan` and `tandem rehearse`. docs/planning.md and docs/rehearsal.md
// explain each flag.
#pragma once

#include <absl/strings/match.h>

#include <map>
#include <optional>
#include <string>

#include "tools/planner/goals.h"
#include "tools/planner/simulation/conditions.h"
#include "tools/planner/workload.h"

namespace tandem::planner {

struct RehearsalOptions {
  int prefill_units = 1;
  int decode_units = 1;
  std::optional<int> max_context;
  // At most one of these two and Options::rate is set.
  std::optional<double> busy;
  std::optional<double> time_scale;
  int repeat = 1;
  std::optional<int> long_tokens;
};

struct Options {
  // The name of a known GPU, "local", or the path of a hardware file.
  std::string hardware = "local";
  // These two say how local hardware is measured.
  int threads = 0;
  std::string isa = "auto";
  std::optional<double> device_hour_price;
  // Values that override the defaults, keyed by the names in AllAssumptions().
  std::map<std::string, double> assumptions;

  std::string weights = "stored";
  std::string kv_dtype = "auto";
  std::string dispatch_dtype = "auto";
  int redundant_experts = 0;
  std::string context_parallel = "auto";
  Goals goals;

  // The workload comes from this trace file, or from the two lengths if it is empty.
  std::string replay;
  Lengths input = {.mean = 512};
  Lengths output = {.mean = 128};
  // These override the values that a trace gives.
  std::optional<double> rate;
  std::optional<double> cache_hit_ratio;

  Conditions conditions;
  RehearsalOptions rehearsal;

  bool local() const { return absl::EqualsIgnoreCase(hardware, "local"); }
};

}  // namespace tandem::planner
