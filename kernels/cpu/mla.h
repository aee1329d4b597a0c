// Multi-head latent attention (MLA), in its expanded and its absorbed form. Both convert the
// latents of one split into pages of the GQA layout, which stay in the CPU's cache while all
// queries that need them run.
#pragma once

#include <span>
#include <vector>

#include "kernels/cpu/attention.h"
#include "kernels/cpu/gemm.h"
#include "kernels/mla_call.h"

namespace tandem::kernels::cpu {

class MlaRunner {
 public:
  MlaRunner(const Isa& isa, ThreadPool& pool, GemmRunner& gemm_runner, Attention& attention)
      : isa_(isa),
        pool_(pool),
        gemm_runner_(gemm_runner),
        attention_(attention),
        threads_(pool.size()) {}

  void Run(const MlaCall& call);

 private:
  struct Thread {
    Scratch latents;
    Scratch packed;
    Scratch expanded;
    Scratch pages;
  };

  // The form for prefill: each head computes its own keys and values from the latents.
  void RunExpanded(const MlaCall& call);
  SplitPages ExpandedPages(const MlaCall& call, const AttentionJob& job, int split, int tokens,
                           int thread);

  // The form for decode: W_UK and W_UV are absorbed into the query and the output, so the latent is
  // the key and the value of every head. It runs the sequences in `absorbed_`.
  void RunAbsorbed(const MlaCall& call);
  SplitPages AbsorbedPages(const KvLayer& kv, const AttentionJob& job, int split, int tokens,
                           int thread);

  // Sets `count` BF16 rows of kMlaHeadDim from the position `first` on.
  void ReadLatents(const KvLayer& kv, const int32_t* block_table, int first, int count,
                   uint16_t* rows) const;

  const Isa& isa_;
  ThreadPool& pool_;
  GemmRunner& gemm_runner_;
  Attention& attention_;
  std::vector<Thread> threads_;
  std::vector<AttentionJob> jobs_;
  std::vector<Gemm> gemms_;
  std::vector<SequenceInfo> absorbed_;
  // The batch's row for each row of `absorbed_`.
  std::vector<int> absorbed_rows_;
  Scratch packed_input_;
  Scratch queries_;
  Scratch sums_;
};

}  // namespace tandem::kernels::cpu
