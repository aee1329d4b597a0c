// Describes one parallel layout of a model on some devices, and the memory that each rank needs.
#pragma once

#include <algorithm>

#include "engine/memory_plan.h"
#include "tools/planner/hardware.h"

namespace tandem::planner {

using engine::Linears;
using engine::ModelShape;

// The settings that both pools have in common.
struct Setup {
  ModelShape model;
  Hardware hardware;
  bool fp8_kv = false;
  bool fp8_dispatch = false;
  int redundant_experts = 0;
  // As for a worker.
  std::string context_parallel = "auto";
};

// The memory of one rank, in bytes.
struct Memory {
  double weights = 0;
  double buffers = 0;
  // The usable memory that remains for the KV cache. It is negative if the rest does not fit.
  double kv = 0;
};

// An MoE model uses expert parallelism with data-parallel attention: each rank has some of the
// experts, and its own requests. A dense model on several ranks uses tensor parallelism, which
// tandem can plan but does not run.
struct Unit {
  // Not owned. It must outlive the unit.
  const Setup* setup = nullptr;
  bool prefill = false;
  int ranks = 1;
  bool overlap = false;
  int draft_tokens = 0;

  bool expert_parallel() const { return ranks > 1 && setup->model.moe_layers > 0; }
  // The number of ranks that work on each request, and the number of such data-parallel replicas.
  int tp_size() const { return expert_parallel() ? 1 : ranks; }
  int dp_size() const { return ranks / tp_size(); }
  int ranks_in_node() const { return std::min(ranks, setup->hardware.ranks_per_node); }
  int nodes() const { return (ranks + ranks_in_node() - 1) / ranks_in_node(); }

  // The number of experts that a rank holds in each MoE layer, redundant ones included.
  int ExpertsPerRank() const;
  // The KV bytes that a rank holds for one token, in one layer and in all layers.
  double LayerKvBytes() const;
  double KvBytes() const;
  // What one sequence needs beside its pages.
  double StateBytes() const { return setup->model.Cache(setup->fp8_kv).sequence_bytes; }
  // How the engine would run it, with at most `tokens` tokens in a rank's step.
  engine::RankSettings SettingsFor(int tokens) const;
  // A rank's memory when a step has at most `tokens` tokens in each replica.
  Memory MemoryFor(int tokens) const;
};

}  // namespace tandem::planner
