#include "engine/layers/model.h"

#include <algorithm>

namespace tandem::engine {

Task Model::Forward(const ForwardContext& context, std::span<const int32_t> token_ids,
                    OutputRows output) const {
  const TensorView hidden_states =
      context.activations.residual.First(static_cast<int>(token_ids.size()));
  Embed(context.device, token_ids, hidden_states);
  for (const DecoderLayer& layer : layers_) {
    const OutputRows* only = &layer == &layers_.back() ? &output : nullptr;
    co_await layer.Forward(context, hidden_states, only);
  }
  if (output.any) norm_(context.device, output.out, output.out);
}

void Model::Embed(kernels::Device& device, std::span<const int32_t> token_ids,
                  TensorView out) const {
  device.elementwise().Embed(embed_tokens_, token_ids.data(), out);
  if (embedding_scale_ != 1) device.elementwise().Scale(out, embedding_scale_);
}

void Model::ComputeLogits(kernels::Device& device, TensorView hidden_states,
                          TensorView logits) const {
  // The head is linear, and its input is far smaller than its output.
  if (logits_scale_ != 1) device.elementwise().Scale(hidden_states, logits_scale_);
  device.linear().Linear(hidden_states, {{lm_head_.To(logits)}});
}

void Model::SetPositions(const ForwardContext& context, std::span<const int32_t> positions) const {
  for (size_t i = 0; i < ropes_.size(); ++i) {
    context.device.elementwise().ComputeCosSin(
        positions.data(), ropes_[i].inv_freq, ropes_[i].mscale,
        context.activations.cos_sin_caches[i].First(static_cast<int>(positions.size())));
  }
}

int Model::scratch_columns() const {
  return std::ranges::max_element(layers_, {}, &DecoderLayer::scratch_columns)->scratch_columns();
}

absl::StatusOr<Model> Model::Load(WeightLoader& loader, const std::function<void(int)>& on_layer) {
  const ModelConfig& config = loader.config();
  Model model;
  model.embedding_scale_ = config.embedding_scale;
  model.logits_scale_ = config.logits_scale;
  for (const RopeConfig& rope : config.ropes) {
    ASSIGN_OR_RETURN(const auto inv_freq,
                     kernels::CopyToDevice<float>(loader.device(), rope.inv_freq));
    model.ropes_.push_back({inv_freq.data(), rope.mscale});
  }
  // A tensor is in memory twice while it is packed, so the largest go while little else is there.
  ASSIGN_OR_RETURN(model.embed_tokens_,
                   loader.Embedding("model.embed_tokens", config.vocab_size, config.hidden_size));
  model.lm_head_.weights = model.embed_tokens_;
  if (!config.tie_word_embeddings) {
    ASSIGN_OR_RETURN(model.lm_head_,
                     loader.Linear("lm_head", config.vocab_size, config.hidden_size));
  }
  ASSIGN_OR_RETURN(model.norm_, loader.Norm("model.norm"));
  for (const LayerConfig& layer : config.layers) {
    on_layer(static_cast<int>(model.layers_.size()));
    ASSIGN_OR_RETURN(DecoderLayer loaded, DecoderLayer::Load(loader, layer));
    model.layers_.push_back(std::move(loaded));
  }
  return model;
}

}  // namespace tandem::engine
