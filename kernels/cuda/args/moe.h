// Choosing experts, and moving rows to them and back.
#pragma once

#include "kernels/cuda/args/kernel.h"
#include "kernels/dispatch_format.h"
#include "kernels/routing.h"

namespace tandem::kernels::cuda {

// A warp for each row, with two floats of shared memory for each expert and one for each group.
struct SelectExpertsArgs {
  Count count;
  View<float> logits;
  const float* bias;
  RoutingConfig config;
  View<int32_t> topk_ids;
  View<float> topk_weights;
};
inline constexpr Kernel<SelectExpertsArgs> kSelectExperts{"SelectExperts", 32};

// One block, with two words of shared memory for each expert.
struct CountingSortArgs {
  Count count;
  View<int32_t> topk_ids;
  int num_experts;
  View<int32_t> output_rows;
  int32_t* offsets;
};
inline constexpr Kernel<CountingSortArgs> kCountingSort{"Place", 512};

struct ScatterArgs {
  Count count;
  View<float> in;
  View<int32_t> output_rows;
  View<uint16_t> sorted;
};
inline constexpr Kernel<ScatterArgs> kScatter{"Scatter"};

// As MoeOps::AddExpertOutputs. A block for each row, with three words of shared memory for each of
// the top k.
struct CombineArgs {
  Count count;
  View<uint16_t> outputs;
  bool summed;
  const BufferHeader* round;
  View<int32_t> topk_ids;
  View<float> topk_weights;
  View<int32_t> output_rows;
  int experts_per_group;
  View<float> out;
};
inline constexpr Kernel<CombineArgs> kCombine{"Combine"};

}  // namespace tandem::kernels::cuda
