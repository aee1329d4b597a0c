// Launches the kernels of args/moe.h and args/dispatch.h.
#pragma once

#include "kernels/cuda/host/linear.h"
#include "kernels/ops/moe.h"

namespace tandem::kernels::cuda {

class CudaMoe final : public MoeOps {
 public:
  CudaMoe(CudaStream& stream, CudaLinear& linear) : stream_(stream), linear_(linear) {}

  void SelectExperts(TensorView router_logits, const float* correction_bias,
                     const RoutingConfig& config, const TopK& topk) override;
  void SortByExpert(TensorView in, const TopK& topk, const ExpertBatch& sorted) override;
  void RunExperts(std::span<const Mlp> experts, const ExpertBatch& sorted) override;
  void AddExpertOutputs(const ExpertOutputs& outputs, const TopK& topk, TensorView out) override;

  void PackTokens(const DispatchFormat& format, TensorView in, const TopK& topk,
                  const ExpertMap& map, const PeerBuffers& packed, uint32_t* node_counts) override;
  void TakeRound(const DispatchFormat& format, const RoundLimits& limits, bool first_round,
                 const PeerBuffers& packed) override;
  void UnpackTokens(const DispatchFormat& format, const PeerBuffers& recv,
                    const ExpertBatch& sorted, TokenSource* sources, uint32_t* received,
                    int32_t* more) override;
  void PackOutputs(const DispatchFormat& format, const ExpertBatch& sorted,
                   const TokenSource* sources, const PeerBuffers& send) override;
  // These three may be called within CudaStream::Fork.
  void ForwardTokens(const DispatchFormat& format, const PeerBuffers& from,
                     const int32_t* peer_of_rank, const PeerBuffers& send, uint32_t* sent) override;
  void IndexOutputs(const PeerBuffers& recv, int32_t* table) override;
  void SumGroups(const DispatchFormat& format, const PeerBuffers& forwarded, Bf16TensorView outputs,
                 const int32_t* table, const PeerBuffers& send) override;

 private:
  // Two thread blocks for each SM, shared out among the buffers that are read.
  Grid GridFor(int peers) const;

  CudaStream& stream_;
  CudaLinear& linear_;
};

}  // namespace tandem::kernels::cuda
