// Causal attention over a paged KV cache: grouped-query (GQA) and multi-head latent (MLA).
#pragma once

#include <cstdint>
#include <span>

#include "kernels/kv_format.h"
#include "kernels/weight_format.h"

namespace tandem::kernels {

// One sequence's part of a batch.
struct SequenceInfo {
  // Its tokens are the rows from query_start to query_start + query_len.
  int32_t query_start = 0;
  int32_t query_len = 0;
  // The number of tokens before these, which is the position of the first.
  int32_t context_len = 0;
  // MLA takes the expanded form at positions below this, and the absorbed form from here on.
  int32_t prompt_length = 0;
  // Where its pages begin in AttentionMetadata::block_table.
  int32_t block_table_start = 0;
  // Its slot in the cache groups that hold state of a fixed size. A slot is not cleared when it is
  // reused, so a layer must initialize it when context_len is 0.
  int32_t state_slot = 0;
};

struct AttentionMetadata {
  // [sequences]
  std::span<const SequenceInfo> sequences;
  // The page ids of all sequences, one sequence after another.
  std::span<const int32_t> block_table;
  // [tokens]: the token's page id times kPageTokens, plus its offset in the page.
  std::span<const int32_t> slot_mapping;
  // A copy of `sequences` in host memory, for planning the work. It is read only during a call.
  std::span<const SequenceInfo> host_sequences;
};

// One head's part of kv_b_proj.
struct MlaHeadWeights {
  Matrix w_uk;    // [qk_nope_dim, kKvLoraRank]
  Matrix w_uk_t;  // [kKvLoraRank, qk_nope_dim]: the transpose, for the absorbed form
  Matrix w_uv;    // [v_dim, kKvLoraRank]
};

// Attention reads only the cache, so the batch's own tokens must be stored first.
class AttentionOps {
 public:
  //   keys, values: [tokens, kv_heads × head_dim]
  virtual void StoreKv(const AttentionMetadata& batch, TensorView keys, TensorView values,
                       const KvLayer& kv) = 0;

  //   queries, out: [tokens, heads × head_dim]
  virtual void PagedAttention(const AttentionMetadata& batch, TensorView queries, const KvLayer& kv,
                              float scale, TensorView out) = 0;

  //   latents: [tokens, kKvLoraRank + kQkRopeDim]
  virtual void StoreMlaKv(const AttentionMetadata& batch, TensorView latents,
                          const KvLayer& kv) = 0;

  //   queries: [tokens, heads × (qk_nope_dim + kQkRopeDim)]
  //   out:     [tokens, heads × v_dim]
  virtual void MlaAttention(const AttentionMetadata& batch, TensorView queries,
                            std::span<const MlaHeadWeights> heads, const KvLayer& kv, float scale,
                            TensorView out) = 0;

 protected:
  ~AttentionOps() = default;
};

}  // namespace tandem::kernels
