// Launches the kernels of args/elementwise.h.
#pragma once

#include "kernels/cuda/args/elementwise.h"
#include "kernels/cuda/host/cuda_stream.h"
#include "kernels/ops/elementwise.h"

namespace tandem::kernels::cuda {

class CudaElementwise final : public ElementwiseOps {
 public:
  explicit CudaElementwise(CudaStream& stream) : stream_(stream) {}

  void ResolveTokenIds(std::span<int32_t> token_ids, const int32_t* sampled) override {
    const auto count = static_cast<int>(token_ids.size());
    stream_.Launch(kResolveTokenIds, {CeilDiv(Bucket(count), kResolveTokenIds.threads)},
                   {stream_.CountOf(count), token_ids.data(), sampled});
  }

  void Embed(const Matrix& table, const int32_t* token_ids, TensorView out) override {
    stream_.LaunchPerRow(kEmbed, out.rows, Weights{table.data, table.f32_scales()}, table.format,
                         token_ids, ViewOf(out));
  }

  void Gather(TensorView in, const int32_t* indices, TensorView out) override {
    stream_.LaunchPerRow(kGather, out.rows, ViewOf(in), indices, ViewOf(out));
  }

  void CopyBlocks(const std::byte* from, std::byte* to, std::span<const BlockCopy> blocks,
                  int bytes) override {
    stream_.Launch(kCopyBlocks, {static_cast<int>(blocks.size())},
                   {from, to, blocks.data(), bytes});
  }

  void Scale(TensorView tensor, float factor) override {
    stream_.LaunchPerRow(kScale, tensor.rows, ViewOf(tensor), factor);
  }

  void RmsNorm(TensorView in, const float* weight, float epsilon, TensorView out) override {
    stream_.Launch(kRmsNorm, {.x = Bucket(in.rows), .shared_bytes = kReductionSharedBytes},
                   {stream_.CountOf(in.rows), ViewOf(in), weight, epsilon, ViewOf(out)});
  }

  void ComputeCosSin(const int32_t* positions, const float* inv_freq, float mscale,
                     TensorView cos_sin_cache) override {
    stream_.LaunchPerRow(kComputeCosSin, cos_sin_cache.rows, positions, inv_freq, mscale,
                         ViewOf(cos_sin_cache));
  }

  void ApplyRope(const RopeParams& rope, TensorView tensor) override {
    stream_.LaunchPerRow(kApplyRope, tensor.rows, ViewOf(rope.cos_sin_cache), rope.interleaved,
                         rope.head_dim, rope.offset, ViewOf(tensor));
  }

 private:
  CudaStream& stream_;
};

}  // namespace tandem::kernels::cuda
