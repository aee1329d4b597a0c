// Sampling on the device.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/sampling.h"
#include "kernels/tensor.h"

namespace tandem::kernels {

class SamplingOps {
 public:
  // Samples a token from each row of `logits`, which it overwrites. It does not wait, and several
  // calls may be outstanding.
  //   logits:    [rows, vocab_size], with at most DeviceInfo::max_sample_rows rows
  //   requests:  [rows] in host memory. They and what they refer to are read only during the call.
  //   results:   [rows] in host memory. They are set once a later event has been waited for, and
  //              must stay where they are until then.
  //   token_ids: [rows] in device memory, or null. It gets the tokens, for ResolveTokenIds or
  //   Embed.
  virtual void Sample(TensorView logits, std::span<const SampleRequest> requests,
                      std::span<Sampled> results, int32_t* token_ids) = 0;
  // Brings the counts that penalties read up to date. `updates` are in host memory, are read only
  // during the call, and each have counts of their own. Ids outside the vocabulary are passed over.
  virtual void UpdateCounts(std::span<const CountUpdate> updates, int vocab_size) = 0;

 protected:
  ~SamplingOps() = default;
};

}  // namespace tandem::kernels
