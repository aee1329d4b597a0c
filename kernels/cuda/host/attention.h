// Chooses and launches an attention kernel.
#pragma once

#include "kernels/cuda/host/attention_plan.h"
#include "kernels/cuda/host/cuda_stream.h"

namespace tandem::kernels::cuda {

struct AttentionCall {
  // In host memory.
  std::span<const SequenceInfo> sequences;
  // The rest is as in AttentionArgs, but `scale` is for natural exponents.
  const int32_t* block_table;
  HeadPages pages;
  bool fp8;
  int group;
  float scale;
  Values queries;
  int query_dim;
  Values out;
};

inline HeadPages PagesOf(const KvLayer& kv) {
  return {kv.pages, kv.format.heads, static_cast<int>(kv.format.head_bytes()), kv.format.layout()};
}

// It keeps its last plan, so a step should use one of these for each kind of call.
class Attention {
 public:
  explicit Attention(CudaStream& stream) : stream_(stream) {}

  void RunGqa(const AttentionCall& call);
  // `query_rows` is the number of rows that `call.queries` has room for.
  void RunMla(const AttentionCall& call, int query_rows, bool sm90);

 private:
  // `resident` blocks fit an SM. Sets `grid`.
  AttentionArgs Plan(const AttentionCall& call, int tile_rows, int tokens, int resident,
                     Grid& grid);
  void Merge(const AttentionArgs& args, Grid grid);

  CudaStream& stream_;
  // What the plan on the device was made from.
  std::vector<int32_t> planned_;
  AttentionArgs plan_{};
  Scratch part_begins_, items_, merges_, partial_values_, partial_lse_;
};

}  // namespace tandem::kernels::cuda
