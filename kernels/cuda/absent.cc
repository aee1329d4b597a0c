// For builds without CUDA.
#include "kernels/cuda/open.h"

int tandem::kernels::CountGpus() { return 0; }
uint64_t tandem::kernels::GpuMemoryBytes() { return 0; }
void tandem::kernels::UseGpu(int /*index*/) {}

namespace tandem::kernels::cuda {

bool HasUsableGpu() { return false; }

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const std::string& /*isa*/) {
  return Unimplemented(
      "this build has no CUDA back end; scripts/run adds it on a machine with NVIDIA's driver");
}

}  // namespace tandem::kernels::cuda
