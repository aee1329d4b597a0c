// How an MoE layer's router chooses a token's experts and weighs them.
#pragma once

#include <cstdint>

namespace tandem::kernels {

enum class ScoringFunc : uint8_t {
  // A softmax over all experts. A group is ranked by its best expert.
  kSoftmax,
  // As in DeepSeek-V3. A group is ranked by the sum of its two best experts.
  kSigmoid,
};

struct RoutingConfig {
  int num_experts = 0;
  int top_k = 0;
  // A group is a run of consecutive experts. A token chooses within its best `topk_groups`.
  int num_groups = 1;
  int topk_groups = 1;
  ScoringFunc scoring = ScoringFunc::kSigmoid;
  // Whether the chosen scores are divided by their sum (norm_topk_prob).
  bool normalize = true;
  // Multiplies the weights after that.
  float routed_scaling_factor = 1;
};

}  // namespace tandem::kernels
