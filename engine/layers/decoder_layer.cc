#include "engine/layers/decoder_layer.h"

namespace tandem::engine {

Task DecoderLayer::Forward(const ForwardContext& context, TensorView hidden_states,
                           const OutputRows* output) const {
  context.TraceStage("attention");
  TensorView normed = context.activations.normed.First(hidden_states.rows);
  input_layernorm_(context.device, hidden_states, normed);
  self_attn_->Forward(context, normed, hidden_states);

  // The layer's KV is written by now, so the other tokens need no MLP.
  if (output != nullptr) {
    if (!output->any) co_return;
    context.device.elementwise().Gather(hidden_states, output->indices.data(), output->out);
    hidden_states = output->out;
    normed = normed.First(hidden_states.rows);
  }

  post_attention_layernorm_(context.device, hidden_states, normed);
  co_await mlp_->Forward(context, normed, hidden_states);
}

void DecoderLayer::WriteKv(const ForwardContext& context, TensorView hidden_states) const {
  const TensorView normed = context.activations.normed.First(hidden_states.rows);
  input_layernorm_(context.device, hidden_states, normed);
  self_attn_->WriteKv(context, normed);
}

absl::StatusOr<DecoderLayer> DecoderLayer::Load(WeightLoader& loader, const LayerConfig& config) {
  const std::string& prefix = config.prefix;
  const auto load_attention = [&](const auto& kind) {
    return LoadAttention(loader, kind, prefix + "self_attn.");
  };
  const auto load_mlp = [&](const auto& kind) { return LoadMlp(loader, kind, prefix); };
  DecoderLayer layer;
  ASSIGN_OR_RETURN(layer.input_layernorm_, loader.Norm(prefix + "input_layernorm"));
  ASSIGN_OR_RETURN(layer.self_attn_, std::visit(load_attention, config.attention));
  ASSIGN_OR_RETURN(layer.post_attention_layernorm_,
                   loader.Norm(prefix + "post_attention_layernorm"));
  ASSIGN_OR_RETURN(layer.mlp_, std::visit(load_mlp, config.mlp));
  return layer;
}

}  // namespace tandem::engine
