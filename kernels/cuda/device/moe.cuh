#pragma once

#include "kernels/cuda/args/moe.h"
#include "kernels/cuda/device/common.cuh"

namespace tandem::kernels::cuda {

// Minus infinity marks an expert that cannot be chosen. Every real score is above it, so the
// choices are distinct.
inline constexpr float kLowestScore = std::numeric_limits<float>::lowest();

// Returns the index of the first highest of `count` scores in shared memory, and excludes it from
// later calls. A lane touches only the scores whose index is its own modulo 32.
TANDEM_DEVICE int TakeBest(int biased, int count) {
  Ranked<float> best{kMinusInfinity, count};
  for (int i = Lane(); i < count; i += 32) {
    best = Max()(best, {LoadShared<float>(biased + 4 * i), i});
  }
  best = ReduceLanes<32>(best, Max());
  if (Lane() == best.index % 32) StoreShared(biased + 4 * best.index, kMinusInfinity);
  return best.index;
}

TANDEM_DEVICE void ExcludeWorstGroups(const RoutingConfig& config, int biased, int group_scores) {
  const int size = config.num_experts / config.num_groups;
  SyncWarp();
  for (int group = Lane(); group < config.num_groups; group += 32) {
    float best = kMinusInfinity;
    float second = kMinusInfinity;
    for (int i = 0; i < size; ++i) {
      const auto score = LoadShared<float>(biased + 4 * (group * size + i));
      second = fmaxf(second, fminf(best, score));
      best = fmaxf(best, score);
    }
    StoreShared(group_scores + 4 * group,
                fmaxf(kLowestScore,
                      config.scoring == ScoringFunc::kSigmoid && size > 1 ? best + second : best));
  }
  for (int taken = 0; taken < config.topk_groups; ++taken)
    TakeBest(group_scores, config.num_groups);
  SyncWarp();
  for (int e = Lane(); e < config.num_experts; e += 32) {
    if (LoadShared<float>(group_scores + 4 * (e / size)) != kMinusInfinity) {
      StoreShared(biased + 4 * e, kMinusInfinity);
    }
  }
}

TANDEM_KERNEL(SelectExperts) {
  if (BlockX() >= *p.count) return;
  const RoutingConfig& config = p.config;
  const float* logits = p.logits[BlockX()];
  float largest = kMinusInfinity;
  float total = 0;
  if (config.scoring == ScoringFunc::kSoftmax) {
    for (int e = Lane(); e < config.num_experts; e += 32) largest = fmaxf(largest, logits[e]);
    largest = ReduceLanes<32>(largest, Max());
    for (int e = Lane(); e < config.num_experts; e += 32) total += expf(logits[e] - largest);
    total = ReduceLanes<32>(total, Sum());
  }
  const int biased = 4 * config.num_experts;
  for (int e = Lane(); e < config.num_experts; e += 32) {
    const float score = config.scoring == ScoringFunc::kSigmoid ? 1 / (1 + expf(-logits[e]))
                                                                : expf(logits[e] - largest) / total;
    StoreShared(4 * e, score);
    StoreShared(biased + 4 * e, fmaxf(kLowestScore, score + (p.bias != nullptr ? p.bias[e] : 0)));
  }
  if (config.topk_groups < config.num_groups) ExcludeWorstGroups(config, biased, 2 * biased);

  int32_t* experts = p.topk_ids[BlockX()];
  for (int k = 0; k < config.top_k; ++k) {
    const int expert = TakeBest(biased, config.num_experts);
    if (Lane() == 0) experts[k] = expert;
  }
  SyncWarp();
  float sum = 1e-20F;
  for (int k = 0; k < config.top_k; ++k) sum += LoadShared<float>(4 * experts[k]);
  for (int k = Lane(); k < config.top_k; k += 32) {
    p.topk_weights[BlockX()][k] = LoadShared<float>(4 * experts[k]) / (config.normalize ? sum : 1) *
                                  config.routed_scaling_factor;
  }
}

// The order of an expert's rows is not deterministic, but no row's result depends on it.
TANDEM_KERNEL(CountingSort) {
  const int top_k = p.topk_ids.cols;
  const int choices = *p.count * top_k;
  const int next_rows = 4 * p.num_experts;
  for (int e = Thread(); e < p.num_experts; e += Threads()) StoreShared(4 * e, 0);
  SyncBlock();
  for (int i = Thread(); i < choices; i += Threads()) {
    IncrementShared(4 * p.topk_ids[i / top_k][i % top_k]);
  }
  SyncBlock();
  for (int e = Thread(); e <= p.num_experts; e += Threads()) {
    int offset = 0;
    for (int before = 0; before < e; ++before) offset += LoadShared<int>(4 * before);
    p.offsets[e] = offset;
    if (e < p.num_experts) StoreShared(next_rows + 4 * e, offset);
  }
  SyncBlock();
  for (int i = Thread(); i < choices; i += Threads()) {
    p.output_rows[i / top_k][i % top_k] =
        IncrementShared(next_rows + 4 * p.topk_ids[i / top_k][i % top_k]);
  }
}

TANDEM_KERNEL(Scatter) {
  if (BlockX() >= *p.count) return;
  for (int i = Thread(); i < p.in.cols; i += Threads()) {
    const uint16_t value = ToBf16(p.in[BlockX()][i]);
    for (int k = 0; k < p.output_rows.cols; ++k) p.sorted[p.output_rows[BlockX()][k]][i] = value;
  }
}

// Lists the token's outputs in shared memory, group by group. Each has three words: its row, its
// weight, and for the last of a group the group's size. A row of -1 has nothing to add.
TANDEM_DEVICE void ListOutputs(const CombineArgs& p) {
  const int top_k = p.topk_ids.cols;
  const int32_t* experts = p.topk_ids[BlockX()];
  const auto leader_of = [&](int k) {
    int leader = 0;
    while (experts[leader] / p.experts_per_group != experts[k] / p.experts_per_group) ++leader;
    return leader;
  };
  for (int k = Thread(); k < top_k; k += Threads()) {
    const int leader = leader_of(k);
    int place = 0;
    int size = 0;
    bool is_last = true;
    for (int j = 0; j < top_k; ++j) {
      const int other = leader_of(j);
      if (other < leader || (other == leader && j < k)) ++place;
      if (other == leader) ++size;
      if (other == leader && j > k) is_last = false;
    }
    StoreShared(12 * place, p.summed && k != leader ? -1 : p.output_rows[BlockX()][k]);
    StoreShared(12 * place + 4, p.summed && size > 1 ? 1.0F : p.topk_weights[BlockX()][k]);
    StoreShared(12 * place + 8, is_last ? size : 0);
  }
  SyncBlock();
}

TANDEM_KERNEL(Combine) {
  if (BlockX() >= *p.count) return;
  if (p.round != nullptr && (BlockX() < p.round->first || BlockX() >= p.round->end)) return;
  ListOutputs(p);
  for (int i = Thread(); i < p.out.cols; i += Threads()) {
    float total = p.out[BlockX()][i];
    float group = 0;
    for (int k = 0; k < p.topk_ids.cols; ++k) {
      const int row = LoadShared<int>(12 * k);
      if (row >= 0) group += LoadShared<float>(12 * k + 4) * FromBf16(p.outputs[row][i]);
      const int size = LoadShared<int>(12 * k + 8);
      if (size == 0) continue;
      total += size > 1 ? FromBf16(ToBf16(group)) : group;
      group = 0;
    }
    p.out[BlockX()][i] = total;
  }
}

}  // namespace tandem::kernels::cuda
