// Multi-head latent attention (MLA). A token caches one row: its normed latent, from which
// kv_b_proj makes every head's key and value, and one RoPE key that all heads share.
#include "engine/layers/attention.h"
#include "engine/layers/mla_weights.h"

namespace tandem::engine {
namespace {

// transformers uses this for the two norms within MLA, whatever config.json says.
constexpr float kMlaNormEpsilon = 1e-6F;

class Mla final : public Attention {
 public:
  Mla(WeightLoader& loader, const MlaConfig& config)
      : config_(config),
        interleaved_(loader.config().ropes[config.rope].interleaved),
        cache_(loader.NextCacheGroup(config)) {}

  absl::Status Load(WeightLoader& loader, const std::string& prefix) {
    const int hidden_size = loader.config().hidden_size;
    if (const int rank = config_.q_lora_rank; rank > 0) {
      ASSIGN_OR_RETURN(q_a_proj_, loader.Linear(prefix + "q_a_proj", rank, hidden_size));
      ASSIGN_OR_RETURN(q_a_layernorm_,
                       loader.Norm(prefix + "q_a_layernorm", rank, kMlaNormEpsilon));
      ASSIGN_OR_RETURN(q_b_proj_, loader.Linear(prefix + "q_b_proj", q_size_, rank));
    } else {
      ASSIGN_OR_RETURN(q_proj_, loader.Linear(prefix + "q_proj", q_size_, hidden_size));
    }
    ASSIGN_OR_RETURN(kv_a_proj_,
                     loader.Linear(prefix + "kv_a_proj_with_mqa", kv_size_, hidden_size));
    ASSIGN_OR_RETURN(kv_a_layernorm_,
                     loader.Norm(prefix + "kv_a_layernorm", config_.kv_lora_rank, kMlaNormEpsilon));
    ASSIGN_OR_RETURN(kv_b_proj_, LoadMlaHeads(loader, config_, prefix + "kv_b_proj"));
    ASSIGN_OR_RETURN(o_proj_, loader.Linear(prefix + "o_proj", hidden_size, v_size_));
    return absl::OkStatus();
  }

  int scratch_columns() const override { return Scratch::ColumnsFor(widths_); }

  void Forward(const ForwardContext& context, TensorView x, TensorView out) const override {
    if (x.rows == 0) return context.CacheWritten(cache_.group);
    kernels::Device& device = context.device;
    const auto [q_latent, q, kv, attended] = context.activations.scratch.Split(x.rows, widths_);
    const bool low_rank_q = config_.q_lora_rank > 0;

    device.linear().Linear(
        x, {{kv_a_proj_.To(kv), low_rank_q ? q_a_proj_.To(q_latent) : q_proj_.To(q)}});
    Store(context, kv);
    context.CacheWritten(cache_.group);

    if (low_rank_q) {
      q_a_layernorm_(device, q_latent, q_latent);
      device.linear().Linear(q_latent, {{q_b_proj_.To(q)}});
    }
    Rope(context, config_.qk_nope_head_dim, q);
    context.ForEachAttention(cache_, [&](const auto& batch, const kernels::KvLayer& pages) {
      device.attention().MlaAttention(batch, q, kv_b_proj_, pages, config_.softmax_scale, attended);
    });
    device.linear().Linear(attended, {{o_proj_.AddTo(out)}});
  }

  void WriteKv(const ForwardContext& context, TensorView x) const override {
    const auto [q_latent, q, kv, attended] = context.activations.scratch.Split(x.rows, widths_);
    context.device.linear().Linear(x, {{kv_a_proj_.To(kv)}});
    Store(context, kv);
  }

 private:
  // kv: [tokens, kv_lora_rank + qk_rope_head_dim]
  void Store(const ForwardContext& context, TensorView kv) const {
    const TensorView latent = kv.Columns(0, config_.kv_lora_rank);
    kv_a_layernorm_(context.device, latent, latent);
    Rope(context, config_.kv_lora_rank, kv);
    context.device.attention().StoreMlaKv(context.attention, kv, cache_.In(context.kv));
  }

  // Each head is `nope_dim` channels that stay as they are, and then those that are rotated.
  void Rope(const ForwardContext& context, int nope_dim, TensorView heads) const {
    context.device.elementwise().ApplyRope(
        {context.activations.cos_sin_caches[config_.rope], interleaved_,
         nope_dim + config_.qk_rope_head_dim, nope_dim},
        heads);
  }

  const MlaConfig config_;
  const bool interleaved_;
  const KvCacheGroup cache_;
  const int q_size_ = config_.num_heads * (config_.qk_nope_head_dim + config_.qk_rope_head_dim);
  const int kv_size_ = config_.kv_lora_rank + config_.qk_rope_head_dim;
  const int v_size_ = config_.num_heads * config_.v_head_dim;
  const std::array<int, 4> widths_ = {config_.q_lora_rank, q_size_, kv_size_, v_size_};
  // The queries come either from the first matrix, or from the next two and their norm.
  LinearWeights q_proj_;
  LinearWeights q_a_proj_;
  RmsNorm q_a_layernorm_;
  LinearWeights q_b_proj_;
  LinearWeights kv_a_proj_;
  RmsNorm kv_a_layernorm_;
  std::vector<kernels::MlaHeadWeights> kv_b_proj_;
  LinearWeights o_proj_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Attention>> LoadAttention(WeightLoader& loader,
                                                         const MlaConfig& config,
                                                         const std::string& prefix) {
  auto attention = std::make_unique<Mla>(loader, config);
  RETURN_IF_ERROR(attention->Load(loader, prefix));
  return attention;
}

}  // namespace tandem::engine
