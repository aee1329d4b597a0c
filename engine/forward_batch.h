// The positions, block table and slot mapping of a forward pass, built on the host.
#pragma once

#include <span>

#include "engine/device_vector.h"
#include "engine/page_pool.h"

namespace tandem::engine {

class ForwardBatch {
 public:
  struct OnDevice {
    kernels::AttentionMetadata attention;
    // The chunks of other ranks' prompts, which `attention` has only in its slot mapping.
    kernels::AttentionMetadata guests;
    std::span<const int32_t> positions;
  };

  void Clear();
  int tokens() const { return static_cast<int>(positions_.size()); }

  // Adds `count` tokens of a sequence, at the positions from `start` on.
  void Add(int start, int count, int prompt_length, std::span<const PageId> block_table,
           int state_slot);

  // Adds a chunk of another rank's prompt. Its KV goes to `pages`, which are only the chunk's. It
  // attends to the pages of ContextExchange::context from `context_start` on.
  void AddGuest(int start, int count, std::span<const PageId> pages, int context_start);

  // The result is valid until the batch is changed.
  absl::StatusOr<OnDevice> Upload(kernels::Device& device);

 private:
  // `pages` begin with that of position `first_position`.
  void AddTokens(int start, int count, std::span<const PageId> pages, int first_position);

  DeviceVector<kernels::SequenceInfo> guests_;
  DeviceVector<int32_t> guest_block_table_;
  DeviceVector<kernels::SequenceInfo> sequences_;
  DeviceVector<int32_t> block_table_;
  DeviceVector<int32_t> slot_mapping_;
  DeviceVector<int32_t> positions_;
};

}  // namespace tandem::engine
