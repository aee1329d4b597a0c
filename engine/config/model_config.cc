#include "engine/config/model_config.h"

namespace tandem::engine {
namespace {

size_t RowBytes(const AttentionConfig& attention, kernels::KvDtype dtype) {
  const auto* mla = std::get_if<MlaConfig>(&attention);
  if (mla == nullptr) return KvFormatOf(attention, dtype).page_bytes() / kPageTokens;
  // The kernels have one size of row, but the planner also sizes models with another.
  const int rank = mla->kv_lora_rank;
  const int fp8_latent = rank + 4 * kernels::CeilDiv(rank, kernels::kFp8BlockSize);
  return (dtype == kernels::KvDtype::kFp8 ? fp8_latent : 2 * rank) + 2 * mla->qk_rope_head_dim;
}

}  // namespace

void ModelConfig::SetAllLayers(const AttentionConfig& attention, const FeedForwardConfig& mlp) {
  for (LayerConfig& layer : layers) {
    layer.attention = attention;
    layer.mlp = mlp;
  }
}

const MoeConfig* ModelConfig::moe() const {
  for (const LayerConfig& layer : layers) {
    if (layer.moe() != nullptr) return layer.moe();
  }
  return mtp ? mtp->moe() : nullptr;
}

// MLA models are trained and served with FP8 KV. It costs small GQA models noticeable accuracy.
kernels::KvDtype ModelConfig::DefaultKvDtype() const {
  return std::holds_alternative<MlaConfig>(layers.front().attention) ? kernels::KvDtype::kFp8
                                                                     : kernels::KvDtype::kBf16;
}

std::vector<CacheGroup> ModelConfig::CacheGroups(kernels::KvDtype dtype, bool with_mtp) const {
  std::vector<CacheGroup> groups;
  const auto add = [&](const LayerConfig& layer, bool drafter) {
    groups.push_back({.format = KvFormatOf(layer.attention, dtype).Name(),
                      .row_bytes = RowBytes(layer.attention, dtype),
                      .drafter = drafter});
  };
  for (const LayerConfig& layer : layers) add(layer, /*drafter=*/false);
  if (with_mtp) add(*mtp, /*drafter=*/true);
  return groups;
}

kernels::KvFormat KvFormatOf(const AttentionConfig& attention, kernels::KvDtype dtype) {
  const auto* gqa = std::get_if<GqaConfig>(&attention);
  return gqa != nullptr ? kernels::KvFormat::Gqa(dtype, gqa->num_kv_heads, gqa->head_dim)
                        : kernels::KvFormat::Mla(dtype);
}

}  // namespace tandem::engine
