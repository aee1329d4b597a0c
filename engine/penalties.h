#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/device_vector.h"
#include "engine/step.h"

namespace tandem::engine {

// Keeps the sequences' TokenCounts up to date, and owns their memory. It allocates counts when more
// sequences have penalties at once than ever before. If the device has no room for them, the
// sequence goes without, which gives the same results more slowly.
class Penalties {
 public:
  // The device must outlive it.
  Penalties(kernels::Device& device, int vocab_size) : device_(device), vocab_size_(vocab_size) {}

  // Queues the counting of the step's new tokens, and points the requests at what is on the device.
  // `requests` are those of all sequences, in order. `last_sampled` are the token ids that the step
  // before has sampled, in device memory.
  absl::Status Prepare(std::span<const SequenceInput> sequences, std::span<SampleRequest> requests,
                       const int32_t* last_sampled);

 private:
  // Adds the tokens of the request's history that are new to the counts.
  void Update(TokenCounts& counts, const SampleRequest& request);
  // Returns null if the device is full.
  std::shared_ptr<int32_t*> TakeMemory();

  kernels::Device& device_;
  const int vocab_size_;
  // A piece is free while nothing else shares it.
  std::vector<std::shared_ptr<int32_t*>> memory_;
  bool device_is_full_ = false;
  std::vector<kernels::CountUpdate> updates_;
  // The tokens that the host has not seen yet. They begin as placeholders.
  DeviceVector<int32_t> last_tokens_;
};

}  // namespace tandem::engine
