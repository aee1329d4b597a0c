// Chooses a device's features. Each of Hopper's must first agree with the portable kernels, which
// the self-check then compares with the reference.
#include "kernels/cuda/open.h"

#include <spdlog/spdlog.h>

#include "kernels/check/cases.h"
#include "kernels/cuda/host/cuda_device.h"
#include "kernels/cuda/host/gpu.h"

int tandem::kernels::CountGpus() { return cuda::Gpu::Count(); }
void tandem::kernels::UseGpu(int index) { cuda::Gpu::Choose(index); }
uint64_t tandem::kernels::GpuMemoryBytes() {
  return cuda::GpuProperties::Read().value_or(cuda::GpuProperties()).memory_bytes;
}

namespace tandem::kernels::cuda {
namespace {

using check::Shape;

struct Trial {
  check::Case run;
  Shape shape;
  double tolerance;
};

// Each of these shapes runs with a full bucket of rows and with a partial one.
constexpr Shape Dense(WeightFormat format) {
  return {.format = format, .tokens = 77, .chunk = 64, .size_k = 1024, .size_n = 320};
}
constexpr Shape Mla(KvDtype dtype) {
  return {.tokens = 150, .chunk = 70, .kv_dtype = dtype, .heads = 3, .head_dim = 32};
}

absl::Status Agrees(const Features& features, std::span<const Trial> trials) {
  ASSIGN_OR_RETURN(const auto tried, MakeDevice(features));
  ASSIGN_OR_RETURN(const auto portable, MakeDevice({}));
  for (const Trial& trial : trials) {
    ASSIGN_OR_RETURN(const auto actual, trial.run(*tried, trial.shape));
    RETURN_IF_ERROR(tried->stream().Synchronize());
    ASSIGN_OR_RETURN(const auto expected, trial.run(*portable, trial.shape));
    RETURN_IF_ERROR(portable->stream().Synchronize());
    if (const double error = check::RelativeError(actual, expected); error > trial.tolerance) {
      return Internal("it differs from the portable kernel by {:g}, and {:g} is allowed", error,
                      trial.tolerance);
    }
  }
  return absl::OkStatus();
}

bool Passes(const char* name, const Features& features, std::initializer_list<Trial> trials) {
  const absl::Status status = Agrees(features, trials);
  if (!status.ok()) spdlog::warn("a portable kernel replaces {}: {}", name, Message(status));
  return status.ok();
}

Features HopperFeatures() {
  constexpr Shape kExperts{
      .format = WeightFormat::kFp8, .tokens = 77, .chunk = 75, .size_k = 256, .size_n = 384};
  return {
      .sm90_mla = Passes("Hopper's MLA kernel", {.sm90_mla = true},
                         {{check::RunMla, Mla(KvDtype::kFp8), check::kChainTolerance},
                          {check::RunMla, Mla(KvDtype::kBf16), check::kChainTolerance}}),
      .cublas = Passes("cuBLASLt", {.cublas = true},
                       {{check::RunLinear, Dense(WeightFormat::kBf16), check::kGemmTolerance},
                        {check::RunLinear, Dense(WeightFormat::kFp8), check::kFp8InputTolerance},
                        {check::RunMlp, Dense(WeightFormat::kBf16), check::kChainTolerance}}),
      .cutlass = Passes("CUTLASS", {.cutlass = true},
                        {{check::RunMoe, kExperts, 3 * check::kFp8InputTolerance}}),
  };
}

}  // namespace

bool HasUsableGpu() {
  static const bool usable = [] {
    const absl::Status status = GpuProperties::Read().status();
    if (!status.ok() && !absl::IsNotFound(status))
      spdlog::warn("using the CPU: {}", Message(status));
    return status.ok();
  }();
  return usable;
}

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const std::string& isa) {
  ASSIGN_OR_RETURN(const GpuProperties gpu, GpuProperties::Read());
  const bool hopper = gpu.capability == 90;
  if (isa == "sm90" && !hopper)
    return FailedPrecondition("--isa sm90 does not run on {}", gpu.name);
  if (isa != "auto" || !hopper) return MakeDevice({.sm90_mla = isa == "sm90"});
  static const Features features = HopperFeatures();
  return MakeDevice(features);
}

}  // namespace tandem::kernels::cuda
