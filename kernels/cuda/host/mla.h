// Multi-head latent attention (MLA), in its expanded and its absorbed form.
#pragma once

#include "kernels/cuda/host/attention.h"
#include "kernels/cuda/host/linear.h"
#include "kernels/mla_call.h"

namespace tandem::kernels::cuda {

class MlaRunner {
 public:
  MlaRunner(CudaStream& stream, CudaLinear& linear, bool sm90)
      : stream_(stream), linear_(linear), sm90_(sm90), absorbed_(stream), expanded_(stream) {}

  void Run(const MlaCall& call);

 private:
  // The form for decode: W_UK and W_UV are absorbed into the query and the output, so the latent is
  // the key and the value of every head. It writes all rows of the output, but only those of
  // `sequences` are meaningful.
  void RunAbsorbed(const MlaCall& call, std::span<const SequenceInfo> sequences);
  // Runs `decodes_` so, a few rows at a time. A resumed answer is read like a prompt, and would
  // otherwise take scratch memory for all rows of a prefill step.
  void RunAbsorbedInWindows(const MlaCall& call);
  // The form for prefill: each head computes its own keys and values from the latents.
  void RunExpanded(const MlaCall& call, std::span<SequenceInfo> sequences);

  // Returns BF16 scratch memory of shape [rows, heads, width].
  Values HeadScratch(Scratch& memory, int rows, int heads, int width);

  CudaStream& stream_;
  CudaLinear& linear_;
  const bool sm90_;
  Attention absorbed_;
  Attention expanded_;
  std::vector<SequenceInfo> prefills_;
  std::vector<SequenceInfo> decodes_;
  Scratch plain_queries_, queries_, sums_, latents_, keys_, values_, pages_;
};

}  // namespace tandem::kernels::cuda
