// Qwen2 and Qwen2.5: Llama with biases on the queries, keys and values.
#include "engine/config/read_layers.h"

namespace tandem::engine::qwen2 {

ModelConfig ReadConfig(const ConfigReader& json) {
  ModelConfig model = ReadDecoder(json, {.vocab_size = 151936,
                                         .hidden_size = 4096,
                                         .num_hidden_layers = 32,
                                         .max_position_embeddings = 32768});
  GqaConfig attention =
      ReadGqa(json, model, {.num_attention_heads = 32, .num_key_value_heads = 32});
  attention.qkv_bias = true;
  json.Ignore({"attention_bias"});
  json.SupportOnly("use_mrope", "false");
  RefuseSlidingWindow(json, model, HasSlidingLayers(json, model, 28));
  const MlpConfig mlp{ReadIntermediateSize(json, model, "intermediate_size", 22016)};

  model.SetAllLayers(attention, mlp);
  model.fingerprint_text = UniformFingerprintText(model, mlp);
  return model;
}

}  // namespace tandem::engine::qwen2
