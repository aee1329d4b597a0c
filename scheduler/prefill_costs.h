// Estimates how long a rank takes for a part of a prompt. A prefill step is budgeted by these
// estimates. They follow from the model's sizes alone, so all ranks of a unit have the same ones.
#pragma once

namespace tandem::scheduler {

// The rate at which one core of a CPU is taken to attend, in FLOPs a second.
inline constexpr double kCoreFlops = 60e9;

// What reading a prompt takes, summed over all layers.
struct PrefillWork {
  // For each token: the FLOPs of the routed experts, and those of all other GEMMs.
  double routed_flops = 0;
  double token_flops = 0;
  // For one query that attends to one position.
  double pair_flops = 0;
  // For each position of the context: MLA's expansion of its latent, and the bytes of its KV.
  double expansion_flops = 0;
  double kv_bytes = 0;
  // The bytes that a token sends through the dispatch and the combine.
  double exchange_bytes = 0;
  bool eight_bit_weights = false;
};

// Times, in units of one FLOP of attention. Only their ratios matter.
struct PrefillCosts {
  // `cores` are a rank's, and are not read for a GPU.
  static PrefillCosts Estimate(const PrefillWork& work, bool on_gpu, int cores = 16);

  // The time that its own rank takes for `tokens` tokens from position `start` on.
  double Chunk(int start, int tokens) const { return context * start + Tokens(start, tokens); }
  // The same without the part that each chunk pays again, however short it is.
  double Tokens(int start, int tokens) const {
    return tokens * (token + pair * (start + tokens / 2.0));
  }

  double token = 1;
  double pair = 0;
  // For each position before a chunk: reading its KV, and expanding it.
  double context = 0;
  // For each token: its routed experts, which all ranks of a unit share, and its all-to-alls.
  double routed = 0;
  double exchange = 0;
  // For each position of the context: bringing its KV to a rank that does not own the prompt.
  double fetch = 0;
  // The factor by which computing is slower while an all-to-all runs beside it.
  double overlap = 1;
};

}  // namespace tandem::scheduler
