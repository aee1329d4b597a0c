// Describes one device and its links: their peak rates, and the fractions of those peaks that a
// plan assumes.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace tandem::planner {

// A fraction from 0 to 1, with the measurement or policy that it comes from.
struct Assumption {
  double value = 1;
  std::string source;
};

struct Assumptions {
  Assumption gemm;
  Assumption attention;
  Assumption memory;
  Assumption kv;
  Assumption network;
  Assumption overlap;
  Assumption balance;
  Assumption usable_memory;
  Assumption acceptance;
  Assumption utilization;
};

struct AssumptionInfo {
  // The same name is used for the flag, the key in a hardware file, and the report.
  std::string_view name;
  Assumption Assumptions::*member;
  std::string_view help;
  // The largest allowed value. For utilization it is below 1, where a queue would grow forever.
  double max = 1;
};

inline constexpr double kMinAssumption = 0.01;

std::span<const AssumptionInfo> AllAssumptions();

// Sizes are in bytes. Rates are per second and per device, and a link's rate is for one direction.
struct Hardware {
  enum class Source { kDataSheet, kFile, kMeasured };

  std::string name;
  bool gpu = true;
  double memory_bytes = 0;
  double memory_bandwidth = 0;
  // Peak FLOPS without sparsity.
  double bf16_flops = 0;
  double fp8_flops = 0;
  // A node is a set of devices that share the fast link, such as NVLink.
  int ranks_per_node = 1;
  // A bandwidth is 0 if there is no such link. The planner then tries no unit that would need it.
  double node_bandwidth = 0;
  double network_bandwidth = 0;
  // Dollars per hour.
  std::optional<double> hour_price;
  Assumptions assume;
  // The threads of a rank on a CPU. If it is 0, they are estimated from `bf16_flops`.
  int cores = 0;
  // Where the sizes and rates come from.
  Source source = Source::kDataSheet;
};

// Each default is a published measurement of that one component, or a stated policy. None is
// derived from DeepSeek's service or from `tandem bench`, so both can be used to check the planner.
Assumptions DefaultAssumptions(bool gpu);

// The GPUs that --hardware knows by name, with the figures from NVIDIA's data sheets.
std::span<const Hardware> KnownHardware();

}  // namespace tandem::planner
