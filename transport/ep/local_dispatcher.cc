// The token dispatcher of a rank that holds every expert.
#include "transport/ep/token_dispatcher.h"

namespace tandem::ep {
namespace {

// The tokens are rounded to BF16 and sorted by expert, and then stay where they are.
class LocalDispatcher final : public TokenDispatcher {
 public:
  LocalDispatcher(kernels::MoeOps& moe, const kernels::ExpertBatch& buffers)
      : moe_(moe), sorted_(buffers) {}

  void StartDispatch(int /*micro_batch*/, int /*layer*/, kernels::TensorView hidden_states,
                     const kernels::TopK& topk, const kernels::ExpertMap& /*map*/) override {
    topk_ = topk;
    sorted_.tokens.rows = hidden_states.rows * topk.topk_ids.cols;
    moe_.SortByExpert(hidden_states, topk, sorted_);
  }
  kernels::ExpertBatch WaitDispatch(int /*micro_batch*/) override { return sorted_; }

  void StartCombine(int /*micro_batch*/) override {}
  void WaitCombine(int /*micro_batch*/, kernels::TensorView out) override {
    moe_.AddExpertOutputs({sorted_.tokens}, topk_, out);
  }

 private:
  kernels::MoeOps& moe_;
  kernels::ExpertBatch sorted_;
  kernels::TopK topk_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<TokenDispatcher>> OpenLocalDispatcher(kernels::Device& device,
                                                                     const MoeShape& shape) {
  kernels::ExpertBatch buffers;
  ASSIGN_OR_RETURN(buffers.tokens, kernels::AllocateTensor<uint16_t>(
                                       device, shape.max_tokens * shape.top_k, shape.hidden_size));
  ASSIGN_OR_RETURN(buffers.offsets,
                   kernels::AllocateArray<int32_t>(device, shape.local_experts + 1));
  return std::make_unique<LocalDispatcher>(device.moe(), buffers);
}

}  // namespace tandem::ep
