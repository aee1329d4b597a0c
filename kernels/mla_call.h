// What the back ends share for MLA.
#pragma once

#include <algorithm>
#include <span>

#include "kernels/kv_format.h"
#include "kernels/ops/attention.h"

namespace tandem::kernels {

// The arguments of AttentionOps::MlaAttention.
struct MlaCall {
  const AttentionMetadata& batch;
  TensorView queries;
  std::span<const MlaHeadWeights> heads;
  const KvLayer& kv;
  float scale;
  TensorView out;
};

// This many of a sequence's first rows take the expanded form, and the rest the absorbed one.
inline int PromptRows(const SequenceInfo& s) {
  return std::clamp(s.prompt_length - s.context_len, 0, s.query_len);
}

}  // namespace tandem::kernels
