// Each makes random input, and gives the median of five timings after a warm-up.
#pragma once

#include "kernels/cuda/host/gpu.h"
#include "kernels/kv_format.h"

namespace tandem::bench {

struct Timing {
  double seconds = 0;
  // The least that one call must read and write, and compute.
  double bytes = 0;
  double operations = 0;
};

// Each sequence has `tokens` rows, after a context of between half and one and a half `context`.
struct AttentionLoad {
  int sequences;
  int tokens;
  int context;
  int heads;
};

absl::StatusOr<Timing> TimeCopy(size_t bytes);
// Times the attention kernel and its merge, without the GEMMs around them.
absl::StatusOr<Timing> TimeMlaDecode(bool sm90, kernels::KvDtype dtype, const AttentionLoad& load);
absl::StatusOr<Timing> TimePagedAttention(const AttentionLoad& load, int kv_heads, int key_dim,
                                          int value_dim);
// These two include converting or quantizing their input.
absl::StatusOr<Timing> TimeGemm(const std::string& isa, kernels::WeightFormat format, int rows,
                                int size_n, int size_k);
absl::StatusOr<Timing> TimeExperts(const std::string& isa, int experts, int rows_each, int hidden,
                                   int width);
absl::StatusOr<Timing> TimeSampling(int rows, int vocabulary);

}  // namespace tandem::bench
