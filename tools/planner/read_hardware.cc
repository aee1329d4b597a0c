#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "base/files.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/limits.h"
#include "kernels/host/machine.h"
#include "tools/common/numbers.h"
#include "tools/common/toml_keys.h"
#include "tools/planner/inputs.h"

namespace tandem::planner {
namespace {

// A numeric key of a hardware file. Its name includes the unit, since "Gb/s" and "GB/s" are easily
// confused.
struct HardwareKey {
  std::string_view key;
  double Hardware::*value;
  double unit = 0;
  // The upper limit is low enough to catch a value that was given in a smaller unit.
  double max = 0;
  bool required = false;
};

constexpr HardwareKey kHardwareKeys[] = {
    {"memory-gbytes", &Hardware::memory_bytes, 1e9, 3e4, true},
    {"memory-gbytes-per-second", &Hardware::memory_bandwidth, 1e9, 1e6, true},
    {"bf16-tflops", &Hardware::bf16_flops, 1e12, 1e5, true},
    {"fp8-tflops", &Hardware::fp8_flops, 1e12, 1e5},
    {"node-gbytes-per-second", &Hardware::node_bandwidth, 1e9, 1e5},
    {"network-gbytes-per-second", &Hardware::network_bandwidth, 1e9, 1e5},
};

// Ignores case, spaces, dashes and underscores. "GB200" is short for "GB200-NVL72".
std::string NormalizedName(std::string_view name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(ToAbsl(name)),
                             {{" ", ""}, {"-", ""}, {"_", ""}, {"nvl72", ""}});
}

absl::StatusOr<Hardware> FindKnownHardware(std::string_view name) {
  std::string names;
  for (const Hardware& known : KnownHardware()) {
    if (NormalizedName(known.name) == NormalizedName(name)) return known;
    names += (names.empty() ? "" : ", ") + known.name;
  }
  return InvalidArgument("'{}' is not one of {}", name, names);
}

absl::StatusOr<Hardware> MeasureLocalHardware(const Options& options) {
  if (options.isa != "auto" && !options.isa.starts_with("avx")) {
    return InvalidArgument("--isa {}: only avx2 and avx512 can be measured", options.isa);
  }
  const int threads = options.threads > 0 ? options.threads : kernels::UsableCores();
  ASSIGN_OR_RETURN(const kernels::cpu::Isa* isa, kernels::cpu::ChooseIsa(options.isa));
  Hardware local{.name = fmt::format("this machine ({} × {})", threads, isa->name),
                 .gpu = false,
                 .memory_bytes = static_cast<double>(kernels::AvailableMemory()),
                 .assume = DefaultAssumptions(/*gpu=*/false)};
  ASSIGN_OR_RETURN(local.memory_bandwidth, kernels::cpu::ReadBandwidth(threads));
  local.cores = threads;
  local.source = Hardware::Source::kMeasured;
  local.bf16_flops = kernels::cpu::MultiplyAddPeak(*isa, threads);
  local.fp8_flops = kernels::cpu::MultiplyAddPeak(
      *isa, threads, kernels::WeightFormat::kFp8,
      options.weights == "int8" ? kernels::Quantization::kInt8 : kernels::Quantization::kNone);
  return local;
}

// Returns the hardware that a file's `base` key names. The file's other keys then modify it.
absl::StatusOr<Hardware> BaseHardware(const tools::TomlKey& key) {
  const bool gpu = NormalizedName(key.text) == "gpu";
  if (!gpu && NormalizedName(key.text) != "cpu") {
    absl::StatusOr<Hardware> known = FindKnownHardware(key.text);
    return known.ok() ? known : InvalidArgument("{}, gpu or cpu", Message(known.status()));
  }
  return Hardware{.gpu = gpu, .assume = DefaultAssumptions(gpu)};
}

absl::Status SetKey(const tools::TomlKey& key, Hardware& hardware) {
  const auto assumptions = AllAssumptions();
  if (const HardwareKey* numeric = std::ranges::find(kHardwareKeys, key.name, &HardwareKey::key);
      numeric != std::end(kHardwareKeys)) {
    ASSIGN_OR_RETURN(const double value, tools::ParseNumber(key.text, 0.001, numeric->max));
    hardware.*numeric->value = value * numeric->unit;
  } else if (const auto info = std::ranges::find(assumptions, key.name, &AssumptionInfo::name);
             info != assumptions.end()) {
    ASSIGN_OR_RETURN(const double value, tools::ParseNumber(key.text, kMinAssumption, info->max));
    hardware.assume.*info->member = {value, "the hardware file"};
  } else if (key.name == "ranks-per-node") {
    ASSIGN_OR_RETURN(hardware.ranks_per_node, tools::ParseInteger(key.text, 1, 4096));
  } else if (key.name == "cores") {
    ASSIGN_OR_RETURN(hardware.cores, tools::ParseInteger(key.text, 1, 1024));
  } else if (key.name == "device-hour-price") {
    ASSIGN_OR_RETURN(hardware.hour_price, tools::ParseNumber(key.text, 0, 1e6));
  } else if (key.name == "name") {
    if (key.text.empty() || std::ranges::any_of(key.text, absl::ascii_iscntrl)) {
      return InvalidArgument("must be one line of text");
    }
    hardware.name = key.text;
  } else if (key.name != "base") {
    std::string keys;
    for (const HardwareKey& known : kHardwareKeys) keys += fmt::format("{}, ", known.key);
    return InvalidArgument(
        "there is no such key; there are base, name, {}ranks-per-node, cores, device-hour-price, "
        "and the assumptions of tandem plan --help",
        keys);
  }
  return absl::OkStatus();
}

absl::StatusOr<Hardware> ReadHardwareFile(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string document, ReadFile(path));
  ASSIGN_OR_RETURN(const std::vector<tools::TomlKey> keys, tools::ParseTomlKeys(document, path));
  const auto base = std::ranges::find(keys, "base", &tools::TomlKey::name);
  absl::StatusOr<Hardware> hardware =
      BaseHardware(base == keys.end() ? tools::TomlKey{.text = "gpu"} : *base);
  if (!hardware.ok()) return Annotate(hardware.status(), base->origin);
  hardware->source = Hardware::Source::kFile;
  hardware->name = std::filesystem::path(path).filename();
  for (const tools::TomlKey& key : keys)
    RETURN_IF_ERROR(Annotate(SetKey(key, *hardware), key.origin));
  for (const HardwareKey& numeric : kHardwareKeys) {
    if (numeric.required && (*hardware).*numeric.value == 0) {
      return InvalidArgument("{}: {} is missing", path, numeric.key);
    }
  }
  if (hardware->ranks_per_node > 1 && hardware->node_bandwidth == 0) {
    return InvalidArgument("{}: ranks-per-node needs node-gbytes-per-second", path);
  }
  if (hardware->fp8_flops == 0) hardware->fp8_flops = hardware->bf16_flops;
  return hardware;
}

absl::StatusOr<Hardware> FindHardware(const Options& options, Notes& notes) {
  if (options.local()) {
    notes.emplace_back(
        "A device is a whole machine like this one, as it was just measured. Workers that share "
        "one, as those of tandem up do, share its speed.");
    return MeasureLocalHardware(options);
  }
  absl::StatusOr<Hardware> known = FindKnownHardware(options.hardware);
  if (known.ok()) return known;
  if (std::error_code error; !std::filesystem::exists(options.hardware, error)) {
    return NotFound("--hardware: {} or local, nor a file", Message(known.status()));
  }
  return ReadHardwareFile(options.hardware);
}

}  // namespace

absl::StatusOr<Hardware> ReadHardware(const Options& options, Notes& notes) {
  ASSIGN_OR_RETURN(Hardware hardware, FindHardware(options, notes));
  for (const AssumptionInfo& info : AllAssumptions()) {
    const auto given = options.assumptions.find(std::string(info.name));
    if (given != options.assumptions.end()) hardware.assume.*info.member = {given->second, "given"};
  }
  if (options.device_hour_price) hardware.hour_price = options.device_hour_price;
  if (hardware.gpu) {
    notes.emplace_back(
        "The default efficiencies are those of the best published kernels, on Hopper. tandem's own "
        "have not been timed on a GPU.");
  }
  return hardware;
}

}  // namespace tandem::planner
