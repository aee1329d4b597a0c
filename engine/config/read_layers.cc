#include "engine/config/read_layers.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/config/read_rope.h"

namespace tandem::engine {
namespace {

constexpr int kMaxHeadDim = 4096;
constexpr int kMaxTopK = 64;
constexpr std::string_view kNoSlidingWindow = "tandem does not support sliding-window attention";

// The kernels index a matrix with an int, also one that stacks several of the checkpoint's.
void SupportMatrix(const ConfigReader& json, const char* key, int64_t rows, int64_t cols) {
  json.Support(rows * cols <= std::numeric_limits<int>::max(), key,
               "that makes a matrix of 2^31 values or more");
}

int ReadHeadDim(const ConfigReader& json, const char* key, int fallback) {
  const int dim = json.Int(key, fallback, 1, kMaxHeadDim);
  json.Support(dim % 16 == 0 && dim <= 256, key,
               fmt::format("a head's width ({}) must divide by 16, and be at most 256", dim));
  return dim;
}

int ReadFixedDim(const ConfigReader& json, const char* key, int supported) {
  const int dim = json.Int(key, supported, 1, kMaxHeadDim);
  json.Support(dim == supported, key, fmt::format("tandem supports only {}", supported));
  return dim;
}

bool WindowCoversContext(const ConfigReader& json, const ModelConfig& model) {
  return json.IsNull("sliding_window") ||
         json.Int("sliding_window", 4096, 1, kMaxPositions) >= model.max_positions;
}

bool ReadFp8(const ConfigReader& json) {
  const ConfigReader quantization = json.Section("quantization_config");
  if (quantization.empty()) return false;
  quantization.Choice("quant_method", "", {"fp8"});
  quantization.Choice("fmt", "e4m3", {"e4m3"});
  quantization.Choice("activation_scheme", "dynamic", {"dynamic"});
  quantization.Choice("scale_fmt", "float", {"float", "ue8m0"});
  quantization.Support(quantization.List("weight_block_size") == std::vector<std::string>(2, "128"),
                       "weight_block_size", "tandem supports only [128, 128]");
  // Each tensor's own dtype says whether it is quantized.
  quantization.Ignore(
      {"modules_to_not_convert", "modules_to_convert", "ignored_layers", "dequantize"});
  quantization.SupportOnly("expert_dtype", R"("fp8")");
  quantization.RefuseUnread();
  return true;
}

// Returns the factor that YaRN puts on MLA's softmax scale.
double AddRope(const ConfigReader& json, int rotary_dim, ModelConfig& model, int& index) {
  ScaledRope scaled = ReadRope(json, rotary_dim, model.max_positions);
  index = static_cast<int>(model.ropes.size());
  model.ropes.push_back(std::move(scaled.rope));
  model.max_positions = scaled.max_positions;
  return scaled.mla_softmax_factor;
}

}  // namespace

std::string LayerPrefix(int index) { return fmt::format("model.layers.{}.", index); }

ModelConfig ReadDecoder(const ConfigReader& json, const DecoderDefaults& defaults) {
  ModelConfig model{
      .vocab_size = json.Int("vocab_size", defaults.vocab_size, 1, kMaxWidth),
      .hidden_size = json.Int("hidden_size", defaults.hidden_size, 1, kMaxWidth),
      .max_positions =
          json.Int("max_position_embeddings", defaults.max_position_embeddings, 1, kMaxPositions),
      .rms_norm_eps = static_cast<float>(json.Number("rms_norm_eps", 1e-6, 1e-30, 1)),
      .tie_word_embeddings = json.Bool("tie_word_embeddings", false),
      .fp8 = ReadFp8(json),
  };
  const int layers = json.Int("num_hidden_layers", defaults.num_hidden_layers, 1, kMaxLayers);
  for (int index = 0; index < layers; ++index) model.layers.push_back({LayerPrefix(index)});
  json.Support(model.hidden_size < 1 << 15, "hidden_size", "tandem supports at most 32767");
  SupportMatrix(json, "vocab_size", model.vocab_size, model.hidden_size);
  json.Choice("hidden_act", "silu", {"silu", "swish"});
  json.SupportOnly("mlp_bias", "false");
  json.SupportOnly("is_causal", "true");
  json.SupportOnly("is_encoder_decoder", "false");
  json.SupportOnly("add_cross_attention", "false");
  return model;
}

GqaConfig ReadGqa(const ConfigReader& json, ModelConfig& model, const GqaDefaults& defaults) {
  GqaConfig gqa{.num_heads =
                    json.Int("num_attention_heads", defaults.num_attention_heads, 1, kMaxHeads)};
  const bool one_each = defaults.num_key_value_heads == 0 || json.IsNull("num_key_value_heads");
  gqa.num_kv_heads =
      json.Int("num_key_value_heads", one_each ? gqa.num_heads : defaults.num_key_value_heads, 1,
               gqa.num_heads);
  json.Require(gqa.num_heads % gqa.num_kv_heads == 0, "num_key_value_heads",
               "it must divide num_attention_heads");
  gqa.head_dim =
      ReadHeadDim(json, "head_dim",
                  defaults.head_dim > 0 ? defaults.head_dim : model.hidden_size / gqa.num_heads);
  SupportMatrix(json, "num_attention_heads",
                int64_t{gqa.num_heads + 2 * gqa.num_kv_heads} * gqa.head_dim, model.hidden_size);
  AddRope(json, gqa.head_dim, model, gqa.rope);
  gqa.softmax_scale = static_cast<float>(1 / std::sqrt(gqa.head_dim));
  return gqa;
}

MlaConfig ReadMla(const ConfigReader& json, ModelConfig& model, int default_heads) {
  MlaConfig mla{
      .num_heads = json.Int("num_attention_heads", default_heads, 1, kMaxHeads),
      .q_lora_rank = json.IsNull("q_lora_rank") ? 0 : json.Int("q_lora_rank", 1536, 0, kMaxWidth),
      .kv_lora_rank = ReadFixedDim(json, "kv_lora_rank", kernels::kKvLoraRank),
      .qk_nope_head_dim = ReadHeadDim(json, "qk_nope_head_dim", 128),
      .qk_rope_head_dim = ReadFixedDim(json, "qk_rope_head_dim", kernels::kQkRopeDim),
      .v_head_dim = ReadHeadDim(json, "v_head_dim", 128),
  };
  json.SupportOnly("attention_bias", "false");
  // transformers derives these from the sizes above, and writes them back.
  json.Ignore({"num_key_value_heads", "head_dim", "qk_head_dim"});
  const int qk_head_dim = mla.qk_nope_head_dim + mla.qk_rope_head_dim;
  SupportMatrix(json, "num_attention_heads",
                mla.num_heads * std::max(qk_head_dim, mla.v_head_dim) + mla.kv_lora_rank +
                    mla.qk_rope_head_dim + mla.q_lora_rank,
                std::max(model.hidden_size, mla.q_lora_rank));
  const double factor = AddRope(json, mla.qk_rope_head_dim, model, mla.rope);
  mla.softmax_scale = static_cast<float>(factor / std::sqrt(qk_head_dim));
  return mla;
}

bool HasSlidingLayers(const ConfigReader& json, const ModelConfig& model, int default_full_layers) {
  const int full_layers = json.Int("max_window_layers", default_full_layers, 0, kMaxLayers);
  return !json.Has("layer_types") && full_layers < std::ssize(model.layers);
}

void RefuseSlidingWindow(const ConfigReader& json, const ModelConfig& model, bool sliding_layers,
                         bool on_by_default) {
  const bool used =
      json.Bool("use_sliding_window", on_by_default) && !json.IsNull("sliding_window");
  json.Ignore({"sliding_window"});
  if (!sliding_layers || !used) return;
  json.Support(WindowCoversContext(json, model),
               on_by_default ? "sliding_window" : "use_sliding_window", kNoSlidingWindow);
}

void RefuseOtherLayerTypes(const ConfigReader& json, const ModelConfig& model) {
  for (const std::string& type : json.List("layer_types")) {
    if (type == R"("sliding_attention")") {
      json.Support(WindowCoversContext(json, model), "layer_types", kNoSlidingWindow);
    } else {
      json.Support(type == R"("full_attention")", "layer_types",
                   fmt::format("tandem does not support layers of the type {}", type));
    }
  }
}

int ReadIntermediateSize(const ConfigReader& json, const ModelConfig& model, const char* key,
                         int fallback) {
  const int size = json.Int(key, fallback, 1, kMaxWidth);
  SupportMatrix(json, key, int64_t{2} * size, model.hidden_size);
  return size;
}

void PlaceQwenExperts(const ConfigReader& json, const MoeConfig& moe, ModelConfig& model) {
  const int step = json.Int("decoder_sparse_step", 1, 1, kMaxLayers);
  const std::set<int> dense_layers = json.IntSet("mlp_only_layers", 0, kMaxLayers);
  for (int index = 0; index < std::ssize(model.layers); ++index) {
    if ((index + 1) % step == 0 && !dense_layers.contains(index)) model.layers[index].mlp = moe;
  }
}

void ReadTopK(const ConfigReader& json, int fallback, kernels::RoutingConfig& routing) {
  const int eligible = routing.num_experts / routing.num_groups * routing.topk_groups;
  routing.top_k = json.Int("num_experts_per_tok", fallback, 1, eligible);
  json.Support(routing.top_k <= kMaxTopK, "num_experts_per_tok",
               fmt::format("tandem supports at most {}", kMaxTopK));
}

}  // namespace tandem::engine
