// Launches the sampling kernel. Only tokens and requested log-probabilities come back to the host.
#pragma once

#include "kernels/cuda/args/sampling.h"
#include "kernels/cuda/host/cuda_stream.h"
#include "kernels/ops/sampling.h"

namespace tandem::kernels::cuda {

class CudaSampler final : public SamplingOps {
 public:
  explicit CudaSampler(CudaStream& stream) : stream_(stream) {}

  void Sample(TensorView logits, std::span<const SampleRequest> requests,
              std::span<Sampled> results, int32_t* token_ids) override;
  void UpdateCounts(std::span<const CountUpdate> updates, int vocab_size) override;

 private:
  // Adds values of whole words to `words_`.
  Words Append(std::span<const std::byte> bytes);
  // Sets `words_` to the requests, followed by their biases, masks and histories.
  void Encode(std::span<const SampleRequest> requests);
  void DownloadResults(const SampleArgs& args, bool with_top_logprobs, std::span<Sampled> results);

  CudaStream& stream_;
  std::vector<std::byte> words_;
  Scratch requests_memory_, updates_memory_, edited_, marks_, results_memory_, tops_memory_;
};

}  // namespace tandem::kernels::cuda
