// One rank's part of a small, seeded MoE layer, for testing dispatchers.
#pragma once

#include <memory>
#include <vector>

#include "kernels/check/inputs.h"
#include "transport/ep/all_to_all_dispatcher.h"

namespace tandem::ep {

// Opens a dispatcher with a workspace of its own.
inline std::unique_ptr<AllToAllDispatcher> OpenDispatcher(kernels::Device& device,
                                                          ProcessGroup& group,
                                                          const AllToAllOptions& options,
                                                          Trace* trace = nullptr) {
  const auto layout = ExchangeLayout::For(options, group.rank(), group.size());
  return AllToAllDispatcher::Open(device, group, options,
                                  device.memory().Allocate(layout.workspace_bytes()).value(), trace)
      .value();
}

// Every rank has two experts of its own and a replica of expert 0. The router is Qwen3-MoE's.
class MoeLayer {
 public:
  static constexpr int kHiddenSize = 136;
  static constexpr int kTopK = 2;
  static constexpr int kMaxTokens = 9;

  MoeLayer(kernels::Device& device, int rank, int ranks) : device_(device) {
    kernels::check::Inputs inputs(device, 1);
    std::vector<int32_t> offsets = {0};
    std::vector<int32_t> physical;
    for (int expert = 0; expert < 2 * ranks; ++expert) {
      all_.push_back(inputs.RandomMlp(kernels::WeightFormat::kBf16, kHiddenSize, 24).value());
      physical.push_back(expert / 2 * 3 + expert % 2);
      for (int other = 0; expert == 0 && other < ranks; ++other) physical.push_back(other * 3 + 2);
      offsets.push_back(static_cast<int>(physical.size()));
    }
    own_ = {all_[2 * rank], all_[2 * rank + 1], all_[0]};
    map_ = {kernels::CopyToDevice<int32_t>(device, offsets)->data(),
            kernels::CopyToDevice<int32_t>(device, physical)->data(),
            kernels::CopyToDevice<uint32_t>(device, std::vector<uint32_t>(all_.size()))->data()};
  }

  struct Batch {
    kernels::TensorView in;
    kernels::TensorView out;
    kernels::TopK topk;
  };

  // Seeded tokens, with their experts chosen.
  Batch Route(int tokens, uint32_t seed) const {
    kernels::check::Inputs inputs(device_, seed);
    const Batch batch{inputs.RandomTensor(tokens, kHiddenSize).value(),
                      inputs.RandomTensor(tokens, kHiddenSize).value(),
                      {kernels::AllocateTensor<int32_t>(device_, tokens, kTopK).value(),
                       kernels::AllocateTensor(device_, tokens, kTopK).value(),
                       kernels::AllocateTensor<int32_t>(device_, tokens, kTopK).value(),
                       kernels::RoutingConfig{num_experts()}.experts_per_sum_group()}};
    device_.moe().SelectExperts(
        inputs.RandomTensor(tokens, num_experts()).value(), nullptr,
        {.num_experts = num_experts(), .top_k = kTopK, .scoring = kernels::ScoringFunc::kSoftmax},
        batch.topk);
    return batch;
  }

  // What a rank with all experts makes of those tokens.
  std::vector<float> RunLocally(int tokens, uint32_t seed) const {
    const auto local =
        OpenLocalDispatcher(device_, {kMaxTokens, kHiddenSize, kTopK, num_experts()}).value();
    const Batch batch = Route(tokens, seed);
    local->StartDispatch(0, 0, batch.in, batch.topk, {});
    device_.moe().RunExperts(all_, local->WaitDispatch(0));
    local->StartCombine(0);
    local->WaitCombine(0, batch.out);
    return kernels::check::ToHost(device_, batch.out);
  }

  static AllToAllOptions Options() {
    return {.shape = {kMaxTokens, kHiddenSize, kTopK, 3}, .moe_layers = 2, .micro_batches = 2};
  }

  // Queues one step of MoE layer 1, with the all-to-alls of the micro-batches overlapping.
  void QueueStep(AllToAllDispatcher& dispatcher, const std::vector<Batch>& batches) const {
    const auto count = static_cast<int>(batches.size());
    dispatcher.BeginStep(kMaxTokens * num_experts() / 2, kMaxTokens);
    for (int i = 0; i < count; ++i) {
      dispatcher.StartDispatch(i, 1, batches[i].in, batches[i].topk, map_);
    }
    for (int i = 0; i < count; ++i) {
      device_.moe().RunExperts(own_, dispatcher.WaitDispatch(i));
      dispatcher.StartCombine(i);
    }
    for (int i = 0; i < count; ++i) dispatcher.WaitCombine(i, batches[i].out);
    dispatcher.EndStep();
  }

 private:
  int num_experts() const { return static_cast<int>(all_.size()); }

  kernels::Device& device_;
  std::vector<kernels::Mlp> all_;
  std::vector<kernels::Mlp> own_;
  kernels::ExpertMap map_;
};

}  // namespace tandem::ep
