// An MoE layer whose expert e multiplies its input by (e + 1) / 64. It costs next to nothing at any
// size, and its result follows from the routing by plain arithmetic.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "kernels/check/inputs.h"
#include "kernels/numbers.h"
#include "tests/ep/moe_layer.h"

namespace tandem::ep {

// One rank's part. Rank r holds the r-th run of experts, and none has a replica.
class ScalingExperts {
 public:
  ScalingExperts(kernels::Device& device, const kernels::RoutingConfig& routing, int hidden_size)
      : device_(device), routing_(routing), hidden_size_(hidden_size) {
    std::vector<int32_t> ascending(routing.num_experts + 1);
    std::iota(ascending.begin(), ascending.end(), 0);
    const int32_t* copy = kernels::CopyToDevice<int32_t>(device, ascending)->data();
    map_ = {
        copy, copy,
        kernels::CopyToDevice<uint32_t>(device, std::vector<uint32_t>(ascending.size()))->data()};
  }

  MoeShape Shape(int max_tokens, int ranks) const {
    return {max_tokens,
            hidden_size_,
            routing_.top_k,
            routing_.num_experts / ranks,
            routing_.sum_groups(),
            routing_.experts_per_sum_group(),
            1.0 * std::min(routing_.top_k, routing_.topk_groups)};
  }

  // Seeded tokens. The first `hot_experts` experts are far more likely to be chosen.
  MoeLayer::Batch Route(int tokens, uint32_t seed, int hot_experts = 0) const {
    kernels::check::Inputs inputs(device_, seed);
    const MoeLayer::Batch batch{
        inputs.RandomTensor(tokens, hidden_size_).value(),
        inputs.RandomTensor(tokens, hidden_size_).value(),
        {kernels::AllocateTensor<int32_t>(device_, tokens, routing_.top_k).value(),
         kernels::AllocateTensor(device_, tokens, routing_.top_k).value(),
         kernels::AllocateTensor<int32_t>(device_, tokens, routing_.top_k).value(),
         routing_.experts_per_sum_group()}};
    std::vector<float> bias(routing_.num_experts);
    std::fill_n(bias.begin(), hot_experts, 0.5F);
    device_.moe().SelectExperts(inputs.RandomTensor(tokens, routing_.num_experts).value(),
                                kernels::CopyToDevice<float>(device_, bias)->data(), routing_,
                                batch.topk);
    return batch;
  }

  // Runs the layer as the engine does, with the micro-batches taking turns.
  void Run(TokenDispatcher& dispatcher, const std::vector<MoeLayer::Batch>& batches,
           int first_expert) const {
    const auto run_experts = [&](int i) {
      Scale(dispatcher.WaitDispatch(i), first_expert);
      dispatcher.StartCombine(i);
    };
    const auto count = static_cast<int>(batches.size());
    for (int i = 0; i < count; ++i) {
      dispatcher.StartDispatch(i, 0, batches[i].in, batches[i].topk, map_);
    }
    for (int i = 0; i < count; ++i) run_experts(i);
    for (int i = 0; i < count; ++i) {
      dispatcher.WaitCombine(i, batches[i].out);
      while (dispatcher.StartNextRound(i)) {
        run_experts(i);
        dispatcher.WaitCombine(i, batches[i].out);
      }
    }
  }

  // What Run should make of `batch.out`, in double precision and with nothing rounded.
  std::vector<float> Expected(const MoeLayer::Batch& batch) const {
    using kernels::check::ToHost;
    const auto in = ToHost(device_, batch.in);
    const auto ids = ToHost(device_, batch.topk.topk_ids);
    const auto weights = ToHost(device_, batch.topk.topk_weights);
    std::vector<float> out = ToHost(device_, batch.out);
    for (size_t i = 0; i < out.size(); ++i) {
      double factor = 0;
      for (int k = 0; k < routing_.top_k; ++k) {
        const size_t choice = i / hidden_size_ * routing_.top_k + k;
        factor += weights[choice] * Factor(ids[choice]);
      }
      out[i] = static_cast<float>(out[i] + factor * in[i]);
    }
    return out;
  }

 private:
  static float Factor(int expert) { return static_cast<float>(expert + 1) / 64; }

  void Scale(const kernels::ExpertBatch& sorted, int first_expert) const {
    kernels::Stream& stream = device_.stream();
    std::vector<int32_t> offsets(sorted.offsets.size());
    stream.Download(sorted.offsets.data(), std::as_writable_bytes(std::span(offsets)));
    stream.Synchronize().IgnoreError();
    std::vector<uint16_t> values(static_cast<size_t>(offsets.back()) * hidden_size_);
    stream.Download(sorted.tokens.data, std::as_writable_bytes(std::span(values)));
    stream.Synchronize().IgnoreError();
    for (int e = 0; e + 1 < std::ssize(offsets); ++e) {
      const float factor = Factor(first_expert + e);
      for (int i = offsets[e] * hidden_size_; i < offsets[e + 1] * hidden_size_; ++i) {
        values[i] = kernels::FloatToBf16(kernels::Bf16ToFloat(values[i]) * factor);
      }
    }
    stream.Upload(std::as_bytes(std::span(values)), sorted.tokens.data);
  }

  kernels::Device& device_;
  const kernels::RoutingConfig routing_;
  const int hidden_size_;
  kernels::ExpertMap map_;
};

}  // namespace tandem::ep
