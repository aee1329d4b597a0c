// For builds without CUDA, in which no device is a GPU.
#include "transport/ep/all_to_all.h"

namespace tandem::ep {

absl::StatusOr<std::unique_ptr<AllToAll>> AllToAll::OpenOnGpu(const Setup& /*setup*/) {
  return Unimplemented("this build has no CUDA back end");
}

}  // namespace tandem::ep
