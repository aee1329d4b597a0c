// How an MoE layer's router chooses a token's experts and weighs them.
#pragma once

#include <cstdint>
#include <numeric>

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

  // The groups by which experts' outputs are summed, and by which experts are placed on nodes. A
  // model whose routing has no groups gets up to eight.
  int sum_groups() const { return num_groups > 1 ? num_groups : std::gcd(num_experts, 8); }
  int experts_per_sum_group() const { return num_experts / sum_groups(); }
};

}  // namespace tandem::kernels
