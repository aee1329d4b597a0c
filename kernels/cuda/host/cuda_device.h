#pragma once

#include "kernels/device.h"

namespace tandem::kernels::cuda {

// What a device uses beyond the portable kernels. All three need Hopper.
struct Features {
  bool sm90_mla = false;
  bool cublas = false;
  bool cutlass = false;
};

absl::StatusOr<std::unique_ptr<Device>> MakeDevice(const Features& features);

}  // namespace tandem::kernels::cuda
