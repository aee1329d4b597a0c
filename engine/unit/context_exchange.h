// Context parallelism: moves a layer's KV between the ranks that compute chunks of one prompt.
//
// The prompt's owner keeps all of its pages. Another rank writes its chunk's KV to pages of its
// own, and attends to a copy of the context that holds only the current layer. So spreading a
// prompt costs those ranks memory for one layer, and not for all.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "engine/device_vector.h"
#include "engine/kv_cache.h"
#include "engine/unit/context_routes.h"
#include "transport/ep/all_to_all.h"
#include "transport/ep/token_dispatcher.h"

namespace tandem::engine {

// All ranks make the same calls in the same order. Not thread-safe.
class ContextExchange {
 public:
  struct Shape {
    int ranks = 0;
    // As scheduler::PrefillUnit::exchange_pages. It is a multiple of `ranks`.
    int pages = 0;
    // Of one page in any one cache group. It is a multiple of 16.
    int block_bytes = 0;
  };

  static size_t MemoryBytes(const Shape& shape);
  // The device and the group must outlive the result.
  static absl::StatusOr<std::unique_ptr<ContextExchange>> Open(kernels::Device& device,
                                                               ep::ProcessGroup& group,
                                                               const Shape& shape);

  int rank() const { return group_.rank(); }
  // An error names a rank that was lost. The KV since then is meaningless.
  absl::Status status() const { return all_to_all_->status(); }

  // Plans the exchanges of a step, which may have no spread prompt.
  absl::Status BeginStep(const StepInput& input, bool with_drafter);

  // Call it in each layer, once this rank has written the micro-batch's KV. Then the owners have
  // their prompts' new pages, and context() has what this rank's other chunks attend to.
  void Exchange(int micro_batch, std::byte* group_base) { Run(layers_[micro_batch], group_base); }
  // Gives the owners the new pages of a drafter's cache group, for the whole step.
  void Gather(std::byte* group_base);

  // [pages][block_bytes]: the copy of the context, and where a prompt's pages begin in it.
  std::byte* context() const { return context_.data(); }
  int ContextStart(int micro_batch, int prompt) const {
    return layers_[micro_batch].context_start[prompt];
  }

 private:
  // Copies between the same two areas.
  struct CopyRun {
    ContextRoutes::Area from;
    ContextRoutes::Area to;
    size_t first;
    size_t count;
  };
  // The routes of one exchange, on the device.
  struct Plan {
    bool any = false;
    std::vector<int> context_start;
    DeviceVector<kernels::BlockCopy> copies;
    std::span<const kernels::BlockCopy> copies_on_device;
    // [2, ranks]: the headers of each hop's send buffers.
    DeviceVector<kernels::BufferHeader> headers;
    const std::byte* headers_at = nullptr;
    // Parts of `copies`, by the index of ContextRoutes::moves.
    std::array<std::vector<CopyRun>, 3> runs;
  };

  ContextExchange(kernels::Device& device, ep::ProcessGroup& group, const Shape& shape)
      : device_(device), group_(group), block_bytes_(shape.block_bytes) {}

  int64_t OffsetOf(const ContextRoutes::Place& place) const;
  absl::Status Upload(ContextRoutes routes, Plan& plan);
  void Run(const Plan& plan, std::byte* group_base);

  kernels::Device& device_;
  ep::ProcessGroup& group_;
  const int block_bytes_;
  std::span<std::byte> context_;
  // [ranks]: copies a hop's headers to its send buffers.
  std::span<kernels::BlockCopy> header_copies_;
  std::array<Plan, ep::kMaxMicroBatches> layers_;
  std::array<Plan, ep::kMaxMicroBatches> drafter_;
  std::array<ep::AllToAllOp, 2> hops_;
  std::unique_ptr<ep::AllToAll> all_to_all_;
};

}  // namespace tandem::engine
