// A GPU's AttentionOps: it stores KV, and hands attention to attention.h and mla.h.
#pragma once

#include "kernels/cuda/host/mla.h"
#include "kernels/ops/attention.h"

namespace tandem::kernels::cuda {

class CudaAttention final : public AttentionOps {
 public:
  CudaAttention(CudaStream& stream, CudaLinear& linear, bool sm90_mla)
      : stream_(stream), gqa_(stream), mla_(stream, linear, sm90_mla) {}

  void StoreKv(const AttentionMetadata& batch, TensorView keys, TensorView values,
               const KvLayer& kv) override {
    stream_.LaunchPerRow(kStoreKv, keys.rows, batch.slot_mapping.data(), ViewOf(keys),
                         ViewOf(values), PagesOf(kv), kv.format.fp8());
  }

  void PagedAttention(const AttentionMetadata& batch, TensorView queries, const KvLayer& kv,
                      float scale, TensorView out) override {
    const int dim = kv.format.head_dim;
    gqa_.RunGqa({batch.host_sequences, batch.block_table.data(), PagesOf(kv), kv.format.fp8(),
                 queries.cols / dim / kv.format.heads, scale, ValuesOf(queries, dim), dim,
                 ValuesOf(out, dim)});
  }

  void StoreMlaKv(const AttentionMetadata& batch, TensorView latents, const KvLayer& kv) override {
    stream_.LaunchPerRow(kStoreMlaKv, latents.rows, batch.slot_mapping.data(), ViewOf(latents),
                         kv.pages, kv.format.fp8());
  }

  void MlaAttention(const AttentionMetadata& batch, TensorView queries,
                    std::span<const MlaHeadWeights> heads, const KvLayer& kv, float scale,
                    TensorView out) override {
    mla_.Run({batch, queries, heads, kv, scale, out});
  }

 private:
  CudaStream& stream_;
  Attention gqa_;
  MlaRunner mla_;
};

}  // namespace tandem::kernels::cuda
