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
  // Both may be null.
  const int32_t* counts;
  const int32_t* last_token;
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

// A block for each update. Their tokens follow the updates.
struct RowUpdate {
  int32_t* counts;
  Words tokens;
  int prompt_length;
  int clear;
};

struct UpdateCountsArgs {
  Count count;
  const RowUpdate* updates;
  int vocab_size;
};
inline constexpr Kernel<UpdateCountsArgs> kUpdateCounts{"UpdateCounts"};

}  // namespace tandem::kernels::cuda
