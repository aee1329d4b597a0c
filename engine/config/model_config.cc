#include "engine/config/model_config.h"

namespace tandem::engine {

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
    const kernels::KvFormat format = KvFormatOf(layer.attention, dtype);
    groups.push_back({.format = format.Name(),
                      .row_bytes = format.page_bytes() / kPageTokens,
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
