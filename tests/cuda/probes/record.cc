// Prints what each probe gives, as lines of JSON.
#include <fmt/format.h>

#include <cmath>

#include "tests/cuda/probes/prober.h"

namespace tandem::kernels::cuda {
namespace {

template <typename... Settings>
absl::Status Record(const Kernel<ProbeArgs>& kernel, int count, Settings... settings) {
  ASSIGN_OR_RETURN(const std::vector<int32_t> out, Probe(kernel, count, settings...));
  fmt::print(R"({{"probe":"{}","settings":[{}],"out":[{}]}})"
             "\n",
             kernel.name, fmt::join(std::vector<int>{settings...}, ","), fmt::join(out, ","));
  return absl::OkStatus();
}

absl::Status RecordAll() {
  RETURN_IF_ERROR(Record(kProbeMma, 128));
  for (const int transposed : {0, 1}) RETURN_IF_ERROR(Record(kProbeLoadMatrices, 256, transposed));
  for (const float value : {0.0F, 0x1p-10F, 0x1.02p-10F, 0x3p-10F, 0x1p-6F, 1.0625F, 1.1875F,
                            432.0F, 448.0F, 464.0F, 1e9F, INFINITY}) {
    RETURN_IF_ERROR(Record(kProbeToFp8, 2, std::bit_cast<int>(value)));
  }
  RETURN_IF_ERROR(Record(kProbeFromFp8, 256));
  ASSIGN_OR_RETURN(const GpuProperties gpu, GpuProperties::Read());
  if (gpu.capability != 90) return absl::OkStatus();
  for (const int k_bytes : {0, 32, 96}) {
    RETURN_IF_ERROR(Record(kProbeNarrowWgmma, 128 * 16, k_bytes, 16384 + k_bytes));
  }
  for (const int start : {0, 18432})
    RETURN_IF_ERROR(Record(kProbeWideWgmma, 128 * 128, start, 4096));
  RETURN_IF_ERROR(Record(kProbeCopyBox, 64 * kProbeBoxRows, 8, 2, 0));
  return Record(kProbeCopyBox, 64 * kProbeBoxRows, 320, 10, 1024);
}

}  // namespace
}  // namespace tandem::kernels::cuda

int main() {
  const absl::Status status = tandem::kernels::cuda::RecordAll();
  if (!status.ok()) fmt::print(stderr, "{}\n", tandem::Message(status));
  return status.ok() ? 0 : 1;
}
