// What the reference and the CPU back ends share: memory, threads, and the operations that take too
// little time to need a version for each instruction set.
#pragma once

#include <string>

#include "kernels/device.h"
#include "kernels/host/host_memory.h"
#include "kernels/host/thread_pool.h"

namespace tandem::kernels {

// The operations share one thread pool, so one object implements all kinds. A subclass adds Embed,
// RmsNorm, the GEMMs and attention.
class HostDevice : public Device,
                   public ElementwiseOps,
                   public LinearOps,
                   public AttentionOps,
                   public MoeOps,
                   public SamplingOps {
 public:
  HostDevice(const std::string& isa, int threads, bool has_packed_formats);

  const DeviceInfo& info() const final { return info_; }
  Memory& memory() final { return memory_; }
  Stream& stream() final { return stream_; }
  ElementwiseOps& elementwise() final { return *this; }
  LinearOps& linear() final { return *this; }
  AttentionOps& attention() final { return *this; }
  MoeOps& moe() final { return *this; }
  SamplingOps& sampling() final { return *this; }
  absl::Status ShareCores(int file) final;

  void ResolveTokenIds(std::span<int32_t> token_ids, const int32_t* sampled) final;
  void Gather(TensorView in, const int32_t* indices, TensorView out) final;
  void CopyBlocks(const std::byte* from, std::byte* to, std::span<const BlockCopy> blocks,
                  int bytes) final;
  void Scale(TensorView tensor, float factor) final;
  void ComputeCosSin(const int32_t* positions, const float* inv_freq, float mscale,
                     TensorView cos_sin_cache) final;
  void ApplyRope(const RopeParams& rope, TensorView tensor) final;
  void Sample(TensorView logits, std::span<const SampleRequest> requests,
              std::span<Sampled> results, int32_t* token_ids) final;
  void UpdateCounts(std::span<const CountUpdate> updates, int vocab_size) final;

  // In store_kv.cc.
  void StoreKv(const AttentionMetadata& batch, TensorView keys, TensorView values,
               const KvLayer& kv) final;
  void StoreMlaKv(const AttentionMetadata& batch, TensorView latents, const KvLayer& kv) final;

  // In moe.cc.
  void SelectExperts(TensorView router_logits, const float* correction_bias,
                     const RoutingConfig& config, const TopK& topk) final;
  void SortByExpert(TensorView in, const TopK& topk, const ExpertBatch& sorted) final;
  void AddExpertOutputs(const ExpertOutputs& outputs, const TopK& topk, TensorView out) final;

  // In dispatch.cc.
  void PackTokens(const DispatchFormat& format, TensorView in, const TopK& topk,
                  const ExpertMap& map, const PeerBuffers& packed, uint32_t* node_counts) final;
  void TakeRound(const DispatchFormat& format, const RoundLimits& limits, bool first_round,
                 const PeerBuffers& packed) final;
  void ForwardTokens(const DispatchFormat& format, const PeerBuffers& from,
                     const int32_t* peer_of_rank, const PeerBuffers& send, uint32_t* sent) final;
  void UnpackTokens(const DispatchFormat& format, const PeerBuffers& recv,
                    const ExpertBatch& sorted, TokenSource* sources, uint32_t* received,
                    int32_t* more) final;
  void PackOutputs(const DispatchFormat& format, const ExpertBatch& sorted,
                   const TokenSource* sources, const PeerBuffers& send) final;
  void IndexOutputs(const PeerBuffers& recv, int32_t* table) final;
  void SumGroups(const DispatchFormat& format, const PeerBuffers& forwarded, Bf16TensorView outputs,
                 const int32_t* table, const PeerBuffers& send) final;

 protected:
  ThreadPool& pool() { return pool_; }

  // Returns a matrix of the source's shape whose values, in `format`, are at `data`. It has a copy
  // of the source's scales if the format needs them.
  absl::StatusOr<Matrix> MatrixAt(const HostMatrix& source, WeightFormat format,
                                  const std::byte* data);
  // Copies the source's scales over the target's, and returns where the target's values are.
  static std::byte* BeginRepack(const HostMatrix& source, const Matrix& target);

 private:
  const DeviceInfo info_;
  HostMemory memory_;
  HostStream stream_;
  ThreadPool pool_;
};

}  // namespace tandem::kernels
