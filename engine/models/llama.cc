// Llama 2 and 3, and the many models with their structure, such as SmolLM2.
#include "engine/config/read_layers.h"

namespace tandem::engine::llama {

ModelConfig ReadConfig(const ConfigReader& json) {
  ModelConfig model = ReadDecoder(json, {.vocab_size = 32000,
                                         .hidden_size = 4096,
                                         .num_hidden_layers = 32,
                                         .max_position_embeddings = 2048});
  GqaConfig attention = ReadGqa(json, model, {.num_attention_heads = 32});
  attention.qkv_bias = attention.o_bias = json.Bool("attention_bias", false);
  // SmolLM's files have this key from the program that trained it.
  json.SupportOnly("rope_interleaved", "false");
  // Files that were converted from Mistral or Qwen keep the keys of their windows.
  RefuseSlidingWindow(json, model, json.Has("sliding_window"), /*on_by_default=*/true);
  json.Ignore({"max_window_layers"});
  const MlpConfig mlp{ReadIntermediateSize(json, model, "intermediate_size", 11008)};

  model.SetAllLayers(attention, mlp);
  model.fingerprint_text = UniformFingerprintText(model, mlp);
  return model;
}

}  // namespace tandem::engine::llama
