#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "engine/checkpoint/settings.h"
#include "tools/planner/inputs.h"

namespace tandem::planner {
namespace {

using Config = engine::Settings;

constexpr int kMaxSize = 1 << 20;
constexpr int kMaxCount = 4096;

// Each of these has gated MLPs and attention in every layer. Any other would be sized wrongly.
struct Architecture {
  std::string_view name;
  bool served = false;
  bool mla = false;
  // The config key for the number of experts, or null for a dense model.
  const char* experts_key = nullptr;
  // The defaults that transformers uses for keys that the file leaves out.
  int shared_experts = 0;
  int dense_layers = 0;
  int expert_groups = 1;
  int topk_groups = 1;
};

constexpr Architecture kArchitectures[] = {
    {"llama", true},
    {"qwen2", true},
    {"qwen3", true},
    {"deepseek_v2", true, true, "n_routed_experts", 2},
    {"deepseek_v3", true, true, "n_routed_experts", 1, 3, 8, 4},
    {"kimi_k2", true, true, "n_routed_experts", 1, 3, 8, 4},
    {"mistral"},
    {"phi3"},
    {"mixtral", false, false, "num_local_experts"},
    {"qwen2_moe", false, false, "num_experts"},
    {"qwen3_moe", false, false, "num_experts"},
    {"glm4_moe", false, false, "n_routed_experts", 1, 1},
};

const Architecture& ReadArchitecture(const Config& json) {
  std::vector<std::string_view> names;
  for (const Architecture& architecture : kArchitectures) names.push_back(architecture.name);
  return *std::ranges::find(kArchitectures, json.Choice("model_type", "", names),
                            &Architecture::name);
}

int Required(const Config& json, const char* key, int max) { return json.Int(key, 0, 1, max); }

void ReadAttention(const Config& json, const Architecture& architecture, ModelShape& model) {
  if (architecture.mla) {
    model.kv_heads = 1;
    model.kv_lora_rank = json.Int("kv_lora_rank", 512, 1, kMaxCount);
    model.rope_dim = json.Int("qk_rope_head_dim", 64, 1, kMaxCount);
    model.qk_nope_dim = json.Int("qk_nope_head_dim", 128, 1, kMaxCount);
    model.v_dim = json.Int("v_head_dim", 128, 1, kMaxCount);
    model.q_lora_rank = json.IsNull("q_lora_rank") ? 0 : json.Int("q_lora_rank", 1536, 0, kMaxSize);
    return;
  }
  // Only Llama defaults to one KV head for each head. The other architectures have fixed defaults
  // of their own, so the key is required for them.
  const bool multi_head = architecture.name == "llama" || json.IsNull("num_key_value_heads");
  model.kv_heads = json.Int("num_key_value_heads", multi_head ? model.heads : 0, 1, model.heads);
  model.qk_nope_dim = model.v_dim =
      json.Int("head_dim", architecture.name == "qwen3" ? 128 : model.hidden_size / model.heads, 1,
               kMaxCount);
}

void ReadExperts(const Config& json, const Architecture& architecture, ModelShape& model) {
  const char* experts_key =
      json.Has("num_local_experts") ? "num_local_experts" : architecture.experts_key;
  model.experts = Required(json, experts_key, kMaxCount);
  model.top_k = Required(json, "num_experts_per_tok", model.experts);
  model.expert_groups =
      json.Int("n_group", std::min(architecture.expert_groups, model.experts), 1, model.experts);
  model.topk_groups =
      json.Int("topk_group", std::min(architecture.topk_groups, model.expert_groups), 1,
               model.expert_groups);
  model.moe_intermediate_size =
      json.Int("moe_intermediate_size",
               architecture.name == "mixtral" ? model.intermediate_size : 0, 1, kMaxSize);
  const int shared = json.Int("n_shared_experts",
                              json.IsNull("n_shared_experts") ? 0 : architecture.shared_experts, 0,
                              kMaxSize / model.moe_intermediate_size);
  model.shared_intermediate_size =
      architecture.name == "qwen2_moe"
          ? json.Int("shared_expert_intermediate_size", -1, 0, kMaxSize)
          : shared * model.moe_intermediate_size;
  for (const char* key : {"moe_layer_freq", "decoder_sparse_step"}) {
    json.Require(json.Int(key, 1, 1, kMaxCount) == 1, key, "the planner supports only 1");
  }
  const int dense = json.Int("first_k_dense_replace", architecture.dense_layers, 0, kMaxCount) +
                    static_cast<int>(json.List("mlp_only_layers").size());
  model.moe_layers = std::max(model.layers - dense, 0);
  const char* mtp_key =
      json.Has("num_nextn_predict_layers") ? "num_nextn_predict_layers" : "num_mtp_layers";
  model.mtp = json.Int(mtp_key, architecture.name == "deepseek_v3" ? 1 : 0, 0, kMaxCount) > 0;
}

int ReadWeightBytes(const Config& json, const std::string& weights) {
  if (weights != "stored") return weights == "bf16" ? 2 : 1;
  if (const Config quantization = json.Section("quantization_config"); !quantization.empty()) {
    quantization.Choice("quant_method", "", {"fp8"});
    return 1;
  }
  const std::string dtype = json.Choice(json.Has("dtype") ? "dtype" : "torch_dtype", "bfloat16",
                                        {"bfloat16", "float16", "float32"});
  return dtype == "float32" ? 4 : 2;
}

}  // namespace

absl::StatusOr<ModelShape> ReadModel(const std::filesystem::path& config,
                                     const std::string& weights, Notes& notes) {
  ASSIGN_OR_RETURN(const nlohmann::json object, ReadJsonObject(config));
  const Config json(object);
  const Architecture& architecture = ReadArchitecture(json);
  ModelShape model{
      .vocab_size = Required(json, "vocab_size", kMaxSize),
      .hidden_size = Required(json, "hidden_size", kMaxSize),
      .layers = Required(json, "num_hidden_layers", kMaxCount),
      .max_positions = json.Int("max_position_embeddings", 0, 0, 1 << 30),
      .tied_embeddings = json.Bool("tie_word_embeddings", false),
      .weight_bytes = ReadWeightBytes(json, weights),
      .heads = Required(json, "num_attention_heads", kMaxCount),
      .intermediate_size = Required(json, "intermediate_size", kMaxSize),
  };
  ReadAttention(json, architecture, model);
  if (architecture.experts_key != nullptr) ReadExperts(json, architecture, model);
  if (!architecture.served) {
    notes.push_back(fmt::format("tandem does not serve the architecture {}.", architecture.name));
  }
  if (json.Has("sliding_window") && json.Bool("use_sliding_window", true)) {
    notes.emplace_back("The sliding window is ignored: every layer attends to the whole context.");
  }
  RETURN_IF_ERROR(Annotate(json.status(), config.string()));
  return model;
}

}  // namespace tandem::planner
