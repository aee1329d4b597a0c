#include <algorithm>

#include "kernels/check/cases.h"
#include "kernels/check/inputs.h"

namespace tandem::kernels::check {
namespace {

// Calls body(in, out) for each chunk of random rows, and returns all of `out`.
template <typename Body>
Output InChunks(Device& device, Inputs& inputs, const Shape& shape, int out_width, Body body) {
  ASSIGN_OR_RETURN(const TensorView in, inputs.RandomTensor(shape.tokens, shape.size_k));
  ASSIGN_OR_RETURN(const TensorView out, inputs.RandomTensor(shape.tokens, out_width));
  for (int first = 0; first < shape.tokens; first += shape.chunk) {
    const int count = std::min(shape.chunk, shape.tokens - first);
    body(in.Slice(first, count), out.Slice(first, count));
  }
  return ToHost(device, out);
}

}  // namespace

Output RunEmbed(Device& device, const Shape& shape) {
  Inputs inputs(device, shape.seed, shape.quantization);
  ASSIGN_OR_RETURN(const Matrix table,
                   inputs.RandomMatrix(shape.format, shape.size_n, shape.size_k));
  std::vector<int32_t> ids(shape.tokens);
  for (int32_t& id : ids) id = inputs.Below(shape.size_n);
  ASSIGN_OR_RETURN(auto tokens, CopyToDevice<int32_t>(device, ids));
  return InChunks(device, inputs, shape, shape.size_k, [&](TensorView /*in*/, TensorView out) {
    device.elementwise().Embed(table, tokens.data(), out);
    tokens = tokens.subspan(out.rows);
  });
}

Output RunRmsNorm(Device& device, const Shape& shape) {
  Inputs inputs(device, shape.seed, shape.quantization);
  ASSIGN_OR_RETURN(const TensorView weight, inputs.RandomTensor(1, shape.size_k));
  return InChunks(device, inputs, shape, shape.size_k, [&](TensorView in, TensorView out) {
    device.elementwise().RmsNorm(in, weight.data, 0.01F, out);
  });
}

Output RunLinear(Device& device, const Shape& shape) {
  Inputs inputs(device, shape.seed, shape.quantization);
  const int width = shape.size_n;
  ASSIGN_OR_RETURN(const Matrix first, inputs.RandomMatrix(shape.format, width, shape.size_k));
  ASSIGN_OR_RETURN(const Matrix second, inputs.RandomMatrix(shape.format, width, shape.size_k));
  ASSIGN_OR_RETURN(const TensorView bias, inputs.RandomTensor(1, width));
  return InChunks(device, inputs, shape, 2 * width, [&](TensorView in, TensorView out) {
    device.linear().Linear(in, {{{first, out.Columns(0, width), bias.data},
                                 {second, out.Columns(width, width), nullptr, /*add=*/true}}});
  });
}

Output RunMlp(Device& device, const Shape& shape) {
  Inputs inputs(device, shape.seed, shape.quantization);
  ASSIGN_OR_RETURN(const Mlp mlp, inputs.RandomMlp(shape.format, shape.size_k, shape.size_n));
  return InChunks(device, inputs, shape, shape.size_k,
                  [&](TensorView in, TensorView out) { device.linear().AddMlp(in, mlp, out); });
}

Output RunMoe(Device& device, const Shape& shape) {
  constexpr RoutingConfig kRouting{.num_experts = 6,
                                   .top_k = 2,
                                   .num_groups = 3,
                                   .topk_groups = 2,
                                   .routed_scaling_factor = 2.5};
  Inputs inputs(device, shape.seed, shape.quantization);
  std::vector<Mlp> experts(kRouting.num_experts);
  for (Mlp& expert : experts) {
    ASSIGN_OR_RETURN(expert, inputs.RandomMlp(shape.format, shape.size_k, shape.size_n));
  }
  ASSIGN_OR_RETURN(TensorView logits, inputs.RandomTensor(shape.tokens, kRouting.num_experts));
  TopK topk{.experts_per_group = kRouting.experts_per_sum_group()};
  ASSIGN_OR_RETURN(topk.topk_ids, AllocateTensor<int32_t>(device, shape.tokens, kRouting.top_k));
  ASSIGN_OR_RETURN(topk.topk_weights, AllocateTensor(device, shape.tokens, kRouting.top_k));
  ASSIGN_OR_RETURN(topk.output_rows, AllocateTensor<int32_t>(device, shape.tokens, kRouting.top_k));
  ExpertBatch sorted;
  ASSIGN_OR_RETURN(sorted.tokens,
                   AllocateTensor<uint16_t>(device, shape.tokens * kRouting.top_k, shape.size_k));
  ASSIGN_OR_RETURN(sorted.offsets, AllocateArray<int32_t>(device, kRouting.num_experts + 1));
  return InChunks(device, inputs, shape, shape.size_k, [&](TensorView in, TensorView out) {
    device.moe().SelectExperts(logits.First(in.rows), nullptr, kRouting, topk);
    logits = logits.Slice(in.rows, logits.rows - in.rows);
    device.moe().SortByExpert(in, topk, sorted);
    device.moe().RunExperts(experts, sorted);
    device.moe().AddExpertOutputs({sorted.tokens}, topk, out);
  });
}

}  // namespace tandem::kernels::check
