// Queues the target model's steps on the device. A drafter builds its own passes from the same
// parts: the activations, the model's embedding and head, and the sampler.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "engine/forward_batch.h"
#include "engine/layers/model.h"
#include "engine/penalties.h"
#include "engine/pending_step.h"
#include "engine/step_checks.h"

namespace tandem::engine {

// Where the last step has left its hidden states.
struct StepRecord {
  StepMetadata unit;
  std::vector<SteppedSequence> sequences;
  // The tokens from this one on were in the second micro-batch, whose rows begin at `second_at`.
  int split = 0;
  int second_at = 0;

  // The row of ModelRunner::hidden_states() for the step's token with this index.
  int RowOf(int token) const { return token < split ? token : second_at + token - split; }
};

class ModelRunner {
 public:
  struct Options {
    int max_step_tokens = 0;
    // A drafter reads the hidden state of every token, and the sampler only those of a few.
    bool keep_hidden_states = false;
    int scratch_columns = 0;
    // Null for a rank that spreads no prompts. It must outlive the runner.
    ContextExchange* context_exchange = nullptr;

    size_t scratch_bytes() const { return sizeof(float) * max_step_tokens * scratch_columns; }
  };

  // Allocates the activations. The device and the unit, which may be null, must outlive the runner.
  static absl::StatusOr<std::unique_ptr<ModelRunner>> Open(kernels::Device& device,
                                                           const ModelConfig& config, Model model,
                                                           Unit* unit, const Options& options);
  // The KV cache comes last, since it takes the memory that is left. It must outlive the runner.
  void SetKvCache(KvCache& kv);

  // As Engine's methods of these names.
  StepMetadata Describe(const StepInput& input) const;
  absl::StatusOr<std::unique_ptr<StepHandle>> Launch(const StepInput& input,
                                                     const StepMetadata& unit);

  // The rest is for drafters.
  kernels::Device& device() const { return device_; }
  const Model& model() const { return model_; }
  Unit* unit() const { return unit_; }
  ContextExchange* context_exchange() const { return options_.context_exchange; }
  const KvCache& kv() const { return *kv_; }
  const StepLimits& limits() const { return limits_; }
  // Unset before the first step. A drafter resets it when it overwrites the hidden states.
  std::optional<StepRecord>& last_step() { return last_step_; }
  // [micro-batches × max_step_tokens, hidden_size]: the output of the last forward pass.
  TensorView hidden_states() const { return hidden_states_; }
  const Activations& activations() const { return micro_batches_[0].activations; }

  // Uploads the batch and computes its cos and sin caches.
  absl::StatusOr<ForwardContext> Prepare(ForwardBatch& batch, int micro_batch = 0);
  // Samples from these rows of hidden_states(). Returns the token ids in `token_ids`' memory.
  // `before_sampling` may be empty.
  absl::StatusOr<const int32_t*> Sample(std::span<const int32_t> rows,
                                        std::span<SampleRequest> requests,
                                        std::span<Sampled> results,
                                        DeviceBuffer<int32_t>& token_ids,
                                        const BeforeSampling& before_sampling);

 private:
  struct MicroBatch {
    Activations activations;
    ForwardBatch batch;
    // A negative id is a placeholder for a token that the last step has sampled.
    DeviceVector<int32_t> token_ids;
    // The tokens whose final hidden states are needed.
    DeviceVector<int32_t> output_indices;
  };
  // The tokens to sample from: their rows in hidden_states(), and how to sample each.
  struct Samples {
    std::vector<int32_t> rows;
    std::vector<SampleRequest> requests;
  };

  ModelRunner(kernels::Device& device, Model model, Unit* unit, const Options& options)
      : device_(device), model_(std::move(model)), unit_(unit), options_(options) {}

  absl::Status Allocate(const ModelConfig& config);
  // How many of the step's tokens the first of two micro-batches takes.
  int Split(const StepInput& input) const;
  // Fills the micro-batches and the record's sequences.
  Samples BuildMicroBatches(const StepInput& input, StepRecord& record);
  absl::Status Forward(const StepInput& input, const StepMetadata& unit, int micro_batches);
  // What the step must do between its logits and its sampler. Empty if there is nothing.
  BeforeSampling PrepareSampling(const StepInput& input, std::span<const SampleRequest> requests);

  kernels::Device& device_;
  const Model model_;
  Unit* const unit_;
  const Options options_;
  const KvCache* kv_ = nullptr;
  StepLimits limits_;
  std::unique_ptr<ep::TokenDispatcher> local_dispatcher_;

  std::array<MicroBatch, ep::kMaxMicroBatches> micro_batches_;
  TensorView hidden_states_;
  TensorView logits_;  // [a few tokens, vocab_size]
  std::optional<Penalties> penalties_;
  DeviceBuffer<int32_t> logits_indices_;
  DeviceBuffer<int32_t> sampled_ids_;
  // What the last step has sampled, in device memory.
  std::span<const int32_t> last_sampled_;
  std::optional<StepRecord> last_step_;
};

}  // namespace tandem::engine
