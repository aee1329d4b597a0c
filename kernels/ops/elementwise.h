// Operations on each token by itself: embedding, normalization and RoPE.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/block_copy.h"
#include "kernels/weight_format.h"

namespace tandem::kernels {

struct RopeParams {
  // [tokens, rotary_dim]: each token's cosines and then its sines, from ComputeCosSin.
  TensorView cos_sin_cache;
  // Whether a pair is two neighbours (GPT-J style), or i and i + rotary_dim / 2 (NeoX style).
  bool interleaved = false;
  int head_dim = 0;
  // Where the rotary_dim values begin within a head.
  int offset = 0;
};

class ElementwiseOps {
 public:
  // Replaces placeholders with sampled tokens: token_ids[i] = sampled[~token_ids[i]] wherever
  // token_ids[i] < 0.
  virtual void ResolveTokenIds(std::span<int32_t> token_ids, const int32_t* sampled) = 0;

  // out[i] = table[token_ids[i]]. The table was not packed with Quantization::kAllowInt16.
  //   table: [vocab_size, hidden_size]
  //   out:   [tokens, hidden_size]
  virtual void Embed(const Matrix& table, const int32_t* token_ids, TensorView out) = 0;

  // out[i] = in[indices[i]].
  virtual void Gather(TensorView in, const int32_t* indices, TensorView out) = 0;

  // Copies blocks of `bytes` bytes, which is a multiple of 16. None overlap. On a CPU, another
  // thread may call this while the device works. On a GPU, it may be called within a fork.
  virtual void CopyBlocks(const std::byte* from, std::byte* to, std::span<const BlockCopy> blocks,
                          int bytes) = 0;

  // tensor *= factor.
  virtual void Scale(TensorView tensor, float factor) = 0;

  // out = in / sqrt(mean(in²) + epsilon) ⊙ weight, for each row. `out` may be `in`.
  virtual void RmsNorm(TensorView in, const float* weight, float epsilon, TensorView out) = 0;

  // Fills the cache with the cosines and sines of positions[i] × inv_freq[j], times `mscale`.
  //   inv_freq:      [rotary_dim / 2]
  //   cos_sin_cache: [tokens, rotary_dim]
  virtual void ComputeCosSin(const int32_t* positions, const float* inv_freq, float mscale,
                             TensorView cos_sin_cache) = 0;

  // Rotates each head in place.
  //   tensor: [tokens, heads × head_dim]
  virtual void ApplyRope(const RopeParams& rope, TensorView tensor) = 0;

 protected:
  ~ElementwiseOps() = default;
};

}  // namespace tandem::kernels
