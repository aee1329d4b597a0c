// What the families in engine/models/ share: readers for the settings that transformers spells
// alike in most of them. Each takes the defaults that transformers has for the family. Errors are
// left in the reader.
#pragma once

#include "engine/config/config_reader.h"
#include "engine/config/fingerprint_text.h"
#include "engine/config/model_config.h"

namespace tandem::engine {

inline constexpr int kMaxWidth = 1 << 20;
inline constexpr int kMaxLayers = 1024;
inline constexpr int kMaxHeads = 1024;
inline constexpr int kMaxExperts = 4096;

struct DecoderDefaults {
  int vocab_size;
  int hidden_size;
  int num_hidden_layers;
  int max_position_embeddings;
};

// The model's sizes and quantization. Its layers have their names, and the family describes them.
ModelConfig ReadDecoder(const ConfigReader& json, const DecoderDefaults& defaults);

// Such as "model.layers.3.".
std::string LayerPrefix(int index);

struct GqaDefaults {
  int num_attention_heads;
  // 0: as many as there are attention heads.
  int num_key_value_heads = 0;
  // 0: the hidden size divided by the number of heads.
  int head_dim = 0;
};

// These two add the layers' RoPE to `model`. ReadGqa reads no biases.
GqaConfig ReadGqa(const ConfigReader& json, ModelConfig& model, const GqaDefaults& defaults);
MlaConfig ReadMla(const ConfigReader& json, ModelConfig& model, int default_heads);

// Whether `max_window_layers` gives any layer the sliding window. `layer_types` overrides it.
bool HasSlidingLayers(const ConfigReader& json, const ModelConfig& model, int default_full_layers);
// Refuses a window that such layers would use, if it is switched on and shorter than the context.
// `on_by_default` is the family's default for `use_sliding_window`.
void RefuseSlidingWindow(const ConfigReader& json, const ModelConfig& model, bool sliding_layers,
                         bool on_by_default = false);
// Refuses `layer_types` unless all layers attend to the whole context.
void RefuseOtherLayerTypes(const ConfigReader& json, const ModelConfig& model);

// The width of a gated MLP or of an expert.
int ReadIntermediateSize(const ConfigReader& json, const ModelConfig& model, const char* key,
                         int fallback);

// Gives `moe` to the layers that Qwen's `decoder_sparse_step` and `mlp_only_layers` choose.
void PlaceQwenExperts(const ConfigReader& json, const MoeConfig& moe, ModelConfig& model);

// Sets `routing.top_k`, once the experts and their groups are set.
void ReadTopK(const ConfigReader& json, int fallback, kernels::RoutingConfig& routing);

}  // namespace tandem::engine
