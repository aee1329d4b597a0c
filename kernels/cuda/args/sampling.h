// The sampler: a block for each row. kernels/sampling.h says what the fields mean.
#pragma once

#include "kernels/cuda/args/kernel.h"
#include "kernels/sampling.h"

namespace tandem::kernels::cuda {

// A run of the words that begin with the rows' requests.
struct Words {
  int first;
  int count;
};

struct RowRequest {
  SamplingParams params;
  uint64_t noise_key;
  // Pairs of a token and a float.
  Words bias;
  Words mask;
  Words history;
  int prompt_length;
  int top_logprobs;
  Token forced;
};

inline constexpr int kMaxTopLogprobs = 128;

struct RowResult {
  Token token;
  float logprob;
  int16_t top_count;
  bool has_nan;
};

struct SampleArgs {
  Count count;
  View<float> logits;
  const RowRequest* requests;
  // Room for a row of each.
  View<float> edited;
  View<int32_t> marks;
  RowResult* results;
  // kMaxTopLogprobs for each row.
  TokenLogprob* tops;
  // [rows], or null.
  int32_t* token_ids;
};
inline constexpr int kSampleSharedBytes = 2048;
inline constexpr Kernel<SampleArgs> kSample{"Sample", 512};

}  // namespace tandem::kernels::cuda
