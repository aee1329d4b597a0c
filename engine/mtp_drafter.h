// DeepSeek-V3's multi-token prediction (MTP) as a drafter. At each position, one more decoder layer
// takes the target model's hidden state and the token that follows, and predicts the token after
// that. For further drafts it takes its own hidden state and its own last draft.
#pragma once

#include <memory>
#include <vector>

#include "engine/drafter.h"
#include "engine/model_runner.h"

namespace tandem::engine {

// The module's own embedding and head are copies of the target model's, and are not read.
struct MtpWeights {
  // Conversions often drop the module and leave config.json as it was.
  static bool AreIn(const Weights& weights, const ModelConfig& config);
  static absl::StatusOr<MtpWeights> Load(WeightLoader& loader);

  RmsNorm enorm;
  RmsNorm hnorm;
  LinearWeights eh_proj;
  DecoderLayer layer;
  RmsNorm norm;
};

class MtpDrafter final : public Drafter {
 public:
  // The runner's scratch memory must have this many values for each token.
  static int ScratchColumns(const MtpWeights& weights, int hidden_size) {
    return std::max(weights.layer.scratch_columns(), Scratch::ColumnsFor({{2 * hidden_size}}));
  }

  // The runner must keep all hidden states, and outlive the drafter.
  MtpDrafter(MtpWeights weights, ModelRunner& runner)
      : weights_(std::move(weights)), runner_(runner) {}

  int lookahead_tokens() const override { return 1; }
  // Each draft but the last is the input of one more position.
  int ExtraPositions(int drafts) const override { return std::max(drafts - 1, 0); }
  absl::StatusOr<std::unique_ptr<StepHandle>> Propose(
      std::span<const DraftRequest> requests) override;

 private:
  // A sequence that has drafts to propose.
  struct Drafting {
    const DraftRequest* request;
    // The row of the layer's input that its next draft comes from.
    int input_row;
    // The index of its first draft among the results.
    int first_result;
    int state_slot;
  };

  // Makes the layer's input from `hidden_rows_` and `next_ids_`, whose placeholders are in
  // `drafted`.
  absl::Status ProjectInput(const int32_t* drafted);
  // Makes the input for all kept positions and writes their KV. Returns who wants drafts.
  absl::StatusOr<std::vector<Drafting>> CatchUp(std::span<const DraftRequest> requests,
                                                const StepRecord& step);
  // Proposes draft number `index` for each of `drafting`, and returns their ids on the device.
  absl::StatusOr<const int32_t*> DraftOnce(std::span<const Drafting> drafting, int index,
                                           std::span<Sampled> results);

  const MtpWeights weights_;
  ModelRunner& runner_;
  ForwardBatch batch_;
  DeviceVector<int32_t> hidden_rows_;
  DeviceVector<int32_t> next_ids_;
  DeviceVector<int32_t> input_rows_;
  DeviceBuffer<int32_t> draft_ids_;
};

}  // namespace tandem::engine
