// Grouped-query attention (GQA): several query heads share one head of keys and values.
#include "engine/layers/attention.h"

namespace tandem::engine {
namespace {

class Gqa final : public Attention {
 public:
  Gqa(WeightLoader& loader, const GqaConfig& config)
      : config_(config),
        interleaved_(loader.config().ropes[config.rope].interleaved),
        cache_(loader.NextCacheGroup(config)) {}

  absl::Status Load(WeightLoader& loader, const std::string& prefix) {
    const int hidden_size = loader.config().hidden_size;
    ASSIGN_OR_RETURN(q_proj_,
                     loader.Linear(prefix + "q_proj", q_size_, hidden_size, config_.qkv_bias));
    ASSIGN_OR_RETURN(k_proj_,
                     loader.Linear(prefix + "k_proj", kv_size_, hidden_size, config_.qkv_bias));
    ASSIGN_OR_RETURN(v_proj_,
                     loader.Linear(prefix + "v_proj", kv_size_, hidden_size, config_.qkv_bias));
    ASSIGN_OR_RETURN(o_proj_.weights, loader.Matrix(prefix + "o_proj", hidden_size, q_size_));
    if (config_.o_bias) {
      ASSIGN_OR_RETURN(o_proj_.bias,
                       loader.Vector(prefix + "o_proj.bias", hidden_size, config_.output_scale));
    }
    if (config_.qk_norm) {
      const float epsilon = loader.config().rms_norm_eps;
      ASSIGN_OR_RETURN(q_norm_, loader.Norm(prefix + "q_norm", config_.head_dim, epsilon));
      ASSIGN_OR_RETURN(k_norm_, loader.Norm(prefix + "k_norm", config_.head_dim, epsilon));
    }
    return absl::OkStatus();
  }

  int scratch_columns() const override { return Scratch::ColumnsFor(widths_); }

  void Forward(const ForwardContext& context, TensorView x, TensorView out) const override {
    if (x.rows == 0) return context.CacheWritten(cache_.group);
    kernels::Device& device = context.device;
    const auto [q, k, v, attended] = context.activations.scratch.Split(x.rows, widths_);

    device.linear().Linear(x, {{k_proj_.To(k), v_proj_.To(v), q_proj_.To(q)}});
    NormAndRope(context, k_norm_, k);
    NormAndRope(context, q_norm_, q);
    device.attention().StoreKv(context.attention, k, v, cache_.In(context.kv));
    context.CacheWritten(cache_.group);

    context.ForEachAttention(cache_, [&](const auto& batch, const kernels::KvLayer& pages) {
      device.attention().PagedAttention(batch, q, pages, config_.softmax_scale, attended);
    });
    // o_proj is linear, so its input is scaled in place of its output. Its bias was scaled at load.
    if (config_.output_scale != 1) device.elementwise().Scale(attended, config_.output_scale);
    device.linear().Linear(attended, {{o_proj_.AddTo(out)}});
  }

  void WriteKv(const ForwardContext& context, TensorView x) const override {
    const auto [q, k, v, attended] = context.activations.scratch.Split(x.rows, widths_);
    context.device.linear().Linear(x, {{k_proj_.To(k), v_proj_.To(v)}});
    NormAndRope(context, k_norm_, k);
    context.device.attention().StoreKv(context.attention, k, v, cache_.In(context.kv));
  }

 private:
  // heads: [tokens, heads × head_dim]
  void NormAndRope(const ForwardContext& context, const RmsNorm& norm, TensorView heads) const {
    const int head_dim = config_.head_dim;
    if (config_.qk_norm) norm(context.device, heads.Reshape(head_dim), heads.Reshape(head_dim));
    context.device.elementwise().ApplyRope(
        {context.activations.cos_sin_caches[config_.rope], interleaved_, head_dim}, heads);
  }

  const GqaConfig config_;
  const bool interleaved_;
  const KvCacheGroup cache_;
  const int q_size_ = config_.num_heads * config_.head_dim;
  const int kv_size_ = config_.num_kv_heads * config_.head_dim;
  const std::array<int, 4> widths_ = {q_size_, kv_size_, kv_size_, q_size_};
  LinearWeights q_proj_;
  LinearWeights k_proj_;
  LinearWeights v_proj_;
  LinearWeights o_proj_;
  RmsNorm q_norm_;
  RmsNorm k_norm_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Attention>> LoadAttention(WeightLoader& loader,
                                                         const GqaConfig& config,
                                                         const std::string& prefix) {
  auto attention = std::make_unique<Gqa>(loader, config);
  RETURN_IF_ERROR(attention->Load(loader, prefix));
  return attention;
}

}  // namespace tandem::engine
