#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/host/group_sum.h"
#include "kernels/host/host_device.h"
#include "kernels/numbers.h"

namespace tandem::kernels {
namespace {

// Marks an expert that cannot be chosen. Every real score is above it, so the choices are distinct.
constexpr float kExcluded = -std::numeric_limits<float>::infinity();
constexpr float kLowestScore = std::numeric_limits<float>::lowest();

// Turns logits into scores, in place.
void Score(const RoutingConfig& config, std::span<float> values) {
  if (config.scoring == ScoringFunc::kSigmoid) {
    for (float& value : values) value = 1 / (1 + std::exp(-value));
    return;
  }
  const float largest = *std::max_element(values.begin(), values.end());
  float sum = 0;
  for (float& value : values) sum += value = std::exp(value - largest);
  for (float& value : values) value /= sum;
}

// Returns the index of the first highest score, and excludes it from later calls.
int TakeBest(std::span<float> biased) {
  const auto best = std::max_element(biased.begin(), biased.end());
  *best = kExcluded;
  return static_cast<int>(best - biased.begin());
}

void ExcludeWorstGroups(const RoutingConfig& config, std::span<float> biased) {
  thread_local std::vector<float> group_scores;
  group_scores.resize(config.num_groups);
  const size_t size = config.num_experts / config.num_groups;
  for (int group = 0; group < config.num_groups; ++group) {
    float best = kExcluded;
    float second = kExcluded;
    for (const float score : biased.subspan(group * size, size)) {
      second = std::max(second, std::min(best, score));
      best = std::max(best, score);
    }
    group_scores[group] = std::max(
        kLowestScore, config.scoring == ScoringFunc::kSigmoid && size > 1 ? best + second : best);
  }
  for (int taken = 0; taken < config.topk_groups; ++taken) TakeBest(group_scores);
  for (int group = 0; group < config.num_groups; ++group) {
    if (group_scores[group] != kExcluded) std::fill_n(&biased[group * size], size, kExcluded);
  }
}

}  // namespace

void HostDevice::SelectExperts(TensorView router_logits, const float* correction_bias,
                               const RoutingConfig& config, const TopK& topk) {
  pool_.ForEach(router_logits.rows, int64_t{16} * config.num_experts, [&](int row) {
    thread_local std::vector<float> scores;
    thread_local std::vector<float> biased;
    scores.assign(router_logits[row], router_logits[row] + config.num_experts);
    Score(config, scores);
    biased.resize(config.num_experts);
    for (int e = 0; e < config.num_experts; ++e) {
      biased[e] =
          std::max(kLowestScore, scores[e] + (correction_bias != nullptr ? correction_bias[e] : 0));
    }
    if (config.topk_groups < config.num_groups) ExcludeWorstGroups(config, biased);

    int32_t* experts = topk.topk_ids[row];
    float sum = 1e-20F;
    for (int k = 0; k < config.top_k; ++k) {
      experts[k] = TakeBest(biased);
      sum += scores[experts[k]];
    }
    for (int k = 0; k < config.top_k; ++k) {
      topk.topk_weights[row][k] =
          scores[experts[k]] / (config.normalize ? sum : 1) * config.routed_scaling_factor;
    }
  });
}

void HostDevice::SortByExpert(TensorView in, const TopK& topk, const ExpertBatch& sorted) {
  const int top_k = topk.topk_ids.cols;
  const std::span<int32_t> offsets = sorted.offsets;
  std::fill(offsets.begin(), offsets.end(), 0);
  for (int row = 0; row < in.rows; ++row) {
    for (int k = 0; k < top_k; ++k) topk.output_rows[row][k] = offsets[topk.topk_ids[row][k]]++;
  }
  std::exclusive_scan(offsets.begin(), offsets.end(), offsets.begin(), 0);
  pool_.ForEach(in.rows, int64_t{top_k} * in.cols, [&](int row) {
    int32_t* output_rows = topk.output_rows[row];
    for (int k = 0; k < top_k; ++k) output_rows[k] += offsets[topk.topk_ids[row][k]];
    uint16_t* first = sorted.tokens[output_rows[0]];
    std::transform(in[row], in[row] + in.cols, first, FloatToBf16);
    for (int k = 1; k < top_k; ++k) std::copy_n(first, in.cols, sorted.tokens[output_rows[k]]);
  });
}

void HostDevice::AddExpertOutputs(const ExpertOutputs& outputs, const TopK& topk, TensorView out) {
  const int top_k = topk.topk_ids.cols;
  const int first_row = outputs.round != nullptr ? outputs.round->first : 0;
  const int end_row = outputs.round != nullptr ? outputs.round->end : out.rows;
  const auto group_of = [&](int expert) { return expert / topk.experts_per_group; };
  pool_.ForEach(end_row - first_row, int64_t{top_k} * out.cols, [&](int index) {
    const int row = first_row + index;
    const int32_t* experts = topk.topk_ids[row];
    thread_local std::vector<WeightedOutput> group;
    for (int k = 0; k < top_k; ++k) {
      if (!IsFirst(experts, k, group_of)) continue;
      group.clear();
      for (int j = k; j < top_k; ++j) {
        if (group_of(experts[j]) != group_of(experts[k])) continue;
        const int output_row = topk.output_rows[row][outputs.summed ? k : j];
        group.push_back({topk.topk_weights[row][j], outputs.rows[output_row]});
      }
      const bool needs_rounding = group.size() > 1 && !outputs.summed;
      if (group.size() > 1 && outputs.summed) group = {{1, group[0].values}};
      SumGroup(group, out.cols, [needs_rounding, total = out[row]](int first, auto sums) {
        if (needs_rounding) {
          for (float& sum : sums) sum = Bf16ToFloat(FloatToBf16(sum));
        }
        for (size_t i = 0; i < sums.size(); ++i) total[first + i] += sums[i];
      });
    }
  });
}

}  // namespace tandem::kernels
