#include <random>

#include "base/files.h"
#include "engine/config/families.h"
#include "tests/engine/support/scratch_model.h"

namespace tandem::engine {
namespace {

using nlohmann::json;

absl::StatusOr<ModelConfig> ParseConfig(const std::string& text) {
  const ScratchModel model;
  model.Write("config.json", text);
  return ReadModelConfig(model.path());
}

float SoftmaxScale(const ModelConfig& config) {
  return std::visit([](const auto& kind) { return kind.softmax_scale; },
                    config.layers[0].attention);
}

// transformers' defaults for a deepseek_v3 are V3's own sizes.
constexpr const char* kV3 = R"({"model_type": "deepseek_v3", "max_position_embeddings": 163840,
  "rope_scaling": {"type": "yarn", "factor": 40, "original_max_position_embeddings": 4096,
                   "beta_fast": 32, "beta_slow": 1, "mscale": 1.0, "mscale_all_dim": 1.0},
  "quantization_config": {"activation_scheme": "dynamic", "fmt": "e4m3", "quant_method": "fp8",
                          "weight_block_size": [128, 128], "scale_fmt": "ue8m0"}})";

TEST(Config, ReadsDeepSeekV3) {
  const ModelConfig config = ParseConfig(kV3).value();
  EXPECT_EQ(std::tuple(config.vocab_size, config.hidden_size, config.layers.size()),
            std::tuple(129280, 7168, 61));
  EXPECT_TRUE(config.fp8 && config.mtp && config.ropes[0].interleaved);
  const auto mla = std::get<MlaConfig>(config.layers[60].attention);
  EXPECT_EQ(std::tie(mla.num_heads, mla.q_lora_rank, mla.qk_nope_head_dim, mla.v_head_dim),
            std::tuple(128, 1536, 128, 128));
  for (int layer = 0; layer < 61; ++layer)
    EXPECT_EQ(config.layers[layer].moe() != nullptr, layer >= 3);
  const MoeConfig moe = *config.moe();
  EXPECT_EQ(std::tie(moe.intermediate_size, moe.shared_intermediate_size), std::tuple(2048, 2048));
  const kernels::RoutingConfig routing = moe.routing;
  EXPECT_EQ(std::tie(routing.num_experts, routing.top_k, routing.num_groups, routing.topk_groups,
                     routing.routed_scaling_factor),
            std::tuple(256, 8, 8, 4, 2.5F));
  EXPECT_TRUE(routing.scoring == kernels::ScoringFunc::kSigmoid && routing.normalize);
  // FlashMLA's 656 bytes for each token, in 61 layers and the MTP layer.
  EXPECT_EQ(CacheLayout(config.CacheGroups(config.DefaultKvDtype(), true)).page_bytes(),
            62 * 656 * 64);
}

// These are the settings of DeepSeek-R1-0528-Qwen3-8B. Its attn_factor cancels YaRN's own gain of
// 1 + 0.1 ln 4.
TEST(Config, AttnFactorMultipliesYarnsScaleUnlessAttentionFactorSetsIt) {
  const auto mscale = [](const std::string& more) {
    const std::string text = R"({"model_type": "qwen3", "rope_scaling": {"rope_type": "yarn",
        "factor": 4.0, "original_max_position_embeddings": 32768)" +
                             more + "}}";
    return ParseConfig(text).value().ropes[0].mscale;
  };
  EXPECT_FLOAT_EQ(mscale(""), 1.1386294F);
  EXPECT_FLOAT_EQ(mscale(R"(, "attn_factor": 0.8782488562869419)"), 1);
  EXPECT_FLOAT_EQ(mscale(R"(, "attn_factor": 0.5, "attention_factor": 1.25)"), 1.25);
}

TEST(Config, AcceptsKeysThatCannotChangeAResult) {
  for (const Family& family : Families()) {
    const std::string text = fmt::format(
        R"({{"model_type": "{}", {} "_name_or_path": "a/b", "unsloth_version": "1", "unk_token_id": 3,
             "min_p": 0.1, "layer_types": ["full_attention"],
             "attention_dropout": 0.1, "use_cache": false, "pruned_heads": {{}}, "novel": null}})",
        family.model_type,
        family.model_type == "deepseek_v2" ? R"("num_experts_per_tok": 6,)" : "");
    EXPECT_EQ(ParseConfig(text).status(), absl::OkStatus());
  }
}

TEST(Config, YarnHasDeepSeeksValues) {
  const ModelConfig v3 = ParseConfig(kV3).value();
  const ModelConfig v2_lite = ReadModelConfig(Generated("v2-lite")).value();
  const std::map<int, double> frequencies = {{1, 0.7498942}, {10, 0.05623413},  {11, 0.03900693},
                                             {16, 0.0055},   {23, 3.333804e-5}, {31, 3.333804e-6}};
  for (const auto& [pair, frequency] : frequencies) {
    EXPECT_NEAR(v3.ropes[0].inv_freq.at(pair) / frequency, 1, 2e-7) << pair;
  }
  EXPECT_EQ(v2_lite.ropes[0].inv_freq, v3.ropes[0].inv_freq);
  EXPECT_EQ(v3.ropes[0].mscale, 1);
  EXPECT_FLOAT_EQ(SoftmaxScale(v3), 0.13523378F);
  const ModelConfig real_heads =
      ReadModelConfig(ScratchModel(Generated("v2-lite"), {{"qk_nope_head_dim", 128}}).path())
          .value();
  EXPECT_FLOAT_EQ(SoftmaxScale(real_heads), 0.11472139F);
  EXPECT_FLOAT_EQ(SoftmaxScale(ReadModelConfig(Generated("kimi-k2")).value()), 0.13086080F);
}

TEST(Config, RopeEqualsTransformers) {
  int cases = 0;
  for (const auto& file : std::filesystem::directory_iterator(Generated("expected"))) {
    SCOPED_TRACE(file.path());
    const json expected = ReadJsonObject(file).value();
    const ScratchModel model(Generated(expected["model"]), expected["changes"]);
    const ModelConfig config = ReadModelConfig(model.path()).value();
    const std::vector<double> frequencies = expected["frequencies"];
    ASSERT_EQ(config.ropes[0].inv_freq.size(), frequencies.size());
    for (size_t pair = 0; pair < frequencies.size(); ++pair) {
      EXPECT_NEAR(config.ropes[0].inv_freq[pair] / frequencies[pair], 1, 1e-6) << pair;
    }
    EXPECT_FLOAT_EQ(config.ropes[0].mscale, expected["magnitude"]);
    EXPECT_FLOAT_EQ(SoftmaxScale(config), expected["attention_scale"]);
    ++cases;
  }
  EXPECT_GT(cases, 0);
}

TEST(Config, EverySpellingOfRopeMeansTheSame) {
  const ModelConfig old = ParseConfig(R"({"model_type": "qwen3", "rope_theta": 1000000,
    "rope_scaling": {"type": "yarn", "factor": 4}})")
                              .value();
  EXPECT_EQ(old.max_positions, 4 * 32768);
  for (const char* text : {R"({"model_type": "qwen3", "rope_scaling": null, "rope_parameters":
                               {"rope_type": "yarn", "factor": 4.0, "rope_theta": 1e6}})",
                           R"({"model_type": "qwen3", "rope_parameters": {"rope_theta": 1e6},
                               "rope_scaling": {"rope_type": "yarn", "factor": 4}})",
                           "\xEF\xBB\xBF{\"model_type\": \"qwen3\", \"rope_theta\": 1e6,\r\n"
                           R"("max_position_embeddings": 131072.0, "rope_scaling":
                              {"type": "yarn", "original_max_position_embeddings": 32768}})"}) {
    const ModelConfig config = ParseConfig(text).value();
    EXPECT_EQ(config.ropes[0].inv_freq, old.ropes[0].inv_freq) << text;
    EXPECT_EQ(config.ropes[0].mscale, old.ropes[0].mscale) << text;
    EXPECT_EQ(config.max_positions, old.max_positions) << text;
  }
}

TEST(Config, AcceptsTheLargestPublishedModelsAndUnusedWindows) {
  for (const char* text :
       {R"({"model_type": "llama", "vocab_size": 128256, "hidden_size": 16384,
            "intermediate_size": 53248, "num_attention_heads": 128, "num_key_value_heads": 8})",
        R"({"model_type": "kimi_k2", "vocab_size": 163840, "n_routed_experts": 384, "n_group": 1,
            "topk_group": 1, "architectures": ["DeepseekV3ForCausalLM"]})",
        R"({"model_type": "qwen2", "use_sliding_window": true, "max_window_layers": 32})",
        R"({"model_type": "qwen2", "use_sliding_window": true, "sliding_window": 32768})"}) {
    EXPECT_EQ(ParseConfig(text).status(), absl::OkStatus());
  }
}

TEST(Config, RefusesByName) {
  const std::vector<std::array<std::string, 3>> refusals = {
      {"gpt2", R"("n_embd": 768)",
       R"(model_type is "gpt2", but tandem supports only deepseek_v2, )"},
      {"deepseek_v32", R"("index_topk": 2048)", "DeepSeek-V3.2's sparse attention"},
      {"deepseek_v32", R"("vocab_size": 8)", "deepseek_v32"},
      {"qwen2", R"("architectures": ["Qwen2ForSequenceClassification"])", "Classification"},
      {"qwen2", R"("use_sliding_window": true)", "sliding-window attention"},
      {"qwen3", R"("use_sliding_window": true, "layer_types": ["sliding_attention"])", "sliding"},
      {"llama", R"("mlp_bias": true)", "mlp_bias is true"},
      {"llama", R"("hidden_act": "gelu")", R"(hidden_act is "gelu")"},
      {"llama", R"("hidden_size": "4096")", R"(hidden_size is "4096", but it must be a whole)"},
      {"llama", R"("num_hidden_layers": 2.5)", "num_hidden_layers is 2.5"},
      {"llama", R"("num_attention_heads": 0)", "num_attention_heads is 0"},
      {"llama", R"("num_key_value_heads": 5)", "must divide num_attention_heads"},
      {"llama", R"("hidden_size": 3200)", "a head's width (100)"},
      {"llama", R"("vocab_size": 4294967297)", "vocab_size is 4294967297"},
      {"llama", R"("vocab_size": 1000000)", "2^31 values"},
      {"llama", R"("rope_scaling": {"type": "dynamic"})", R"(rope_scaling.type is "dynamic")"},
      {"llama", R"("rope_scaling": {"rope_type": "llama3"})", "rope_scaling.factor is not set"},
      {"llama", R"("rope_scaling": "yarn")", "must be an object"},
      {"llama", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor is 0.5"},
      {"llama", R"("quantization_config": {"quant_method": "awq"})", R"(quant_method is "awq")"},
      {"llama", R"("quantization_config": {"quant_method": "fp8"})", "weight_block_size is not"},
      {"llama", R"("quantization_config": {"quant_method": "fp8", "fmt": "e5m2"})", "e5m2"},
      {"kimi_k2", R"("quantization_config": {"quant_method": "fp8", "weight_block_size": [1, 32]})",
       "weight_block_size is [1,32]"},
      {"deepseek_v3", R"("kv_lora_rank": 256)", "kv_lora_rank is 256, but tandem supports only"},
      {"deepseek_v3", R"("qk_rope_head_dim": 32)", "qk_rope_head_dim is 32"},
      {"deepseek_v3", R"("attention_bias": true)", "attention_bias is true"},
      {"deepseek_v3", R"("scoring_func": "softmax")", R"(scoring_func is "softmax")"},
      {"deepseek_v3", R"("moe_layer_freq": 2)", "moe_layer_freq is 2"},
      {"deepseek_v3", R"("n_group": 7)", "must divide n_routed_experts"},
      {"deepseek_v3", R"("topk_group": 1, "num_experts_per_tok": 33)", "from 1 to 32"},
      {"llama", R"("attn_logit_softcapping": 50)",
       R"("attn_logit_softcapping" is 50, but tandem does not)"},
      {"llama", R"("residual_multiplier": 0.22)", R"("residual_multiplier" is 0.22)"},
      {"llama", R"("rope_interleaved": true)", "rope_interleaved is true"},
      {"llama", R"("max_position_embeddings": 8192, "sliding_window": 4096)",
       "sliding_window is 4096"},
      {"qwen3", R"("layer_types": ["sliding_attention"], "sliding_window": 4096)",
       "sliding-window"},
      {"qwen3_moe", R"("layer_types": ["full_attention", "linear_attention"])",
       R"(type "linear_attention")"},
      {"granitemoe", R"("layer_types": ["mamba"])", R"(type "mamba")"},
      {"qwen3", R"("rope_scaling": {"factor": 4})", R"("rope_scaling.factor" is 4)"},
      {"qwen3", R"("rope_scaling": {"rope_type": "default", "type": "yarn"})",
       R"(rope_scaling.type is "yarn")"},
      {"qwen3",
       R"("rope_scaling": {"type": "yarn"}, "rope_parameters": {"partial_rotary_factor": 0.5})",
       "rope_parameters.partial_rotary_factor is 0.5"},
      {"qwen3", R"("rope_scaling": {"type": "yarn"}, "rope_parameters": {"alpha": 2})",
       R"("rope_parameters.alpha" is 2)"},
      {"llama", R"("use_rope": false)", R"("use_rope" is false)"},
      {"llama", R"("a\nb": 1)", R"("a\nb" is 1)"},
      {"llama", R"("rope_scaling": {"type": "linear", "factor": 2, "attn_factor": 2})",
       R"("rope_scaling.attn_factor" is 2)"},
      {"qwen2", R"("dual_chunk_attention_config": {"chunk_size": 8})",
       "dual_chunk_attention_config"},
      {"qwen3", R"("rope_parameters": {"mrope_section": [1, 2]})", "rope_parameters.mrope_section"},
      {"qwen3", R"("rope_scaling": {"type": "yarn", "extrapolation_factor": 0})",
       "extrapolation_factor is 0"},
      {"qwen3_moe", R"("use_qk_norm": false)", "use_qk_norm is false"},
      {"qwen3_moe", R"("shared_expert_intermediate_size": 512)",
       "shared_expert_intermediate_size is 512"},
      {"qwen3_moe", R"("use_sliding_window": true, "max_window_layers": 99)", "sliding-window"},
      {"qwen3_moe", R"("mlp_only_layers": [0, "1"])", "list of whole numbers"},
      {"granitemoe", R"("shared_intermediate_size": 1024)",
       R"("shared_intermediate_size" is 1024)"},
      {"granitemoe", R"("logits_scaling": 0)", "logits_scaling is 0"},
      {"deepseek_v3", R"("swiglu_limit": 10)", R"("swiglu_limit" is 10)"},
      {"deepseek_v3",
       R"("quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128],
                                                "kv_cache_scheme": "int4"})",
       "quantization_config.kv_cache_scheme"},
      {"deepseek_v2", R"("topk_method": "greedy")", "num_experts_per_tok is not set"},
  };
  for (const auto& [type, settings, words] : refusals) {
    const auto config = ParseConfig(fmt::format(R"({{"model_type": "{}", {}}})", type, settings));
    EXPECT_THAT(config, FailsWith(words));
    EXPECT_THAT(config, FailsWith("config.json"));
  }
  EXPECT_THAT(ParseConfig("{}"), FailsWith("model_type is not set"));
  EXPECT_THAT(ParseConfig("{"), FailsWith("not valid JSON"));
  EXPECT_THAT(ReadModelConfig("no/such/folder"), FailsWith("no/such/folder/config.json"));
  const std::string deep = std::string(100000, '[') + std::string(100000, ']');
  EXPECT_THAT(ParseConfig(R"({"model_type": )" + deep + "}"), FailsWith("model_type is [...]"));
}

TEST(Config, OddValuesGiveAnErrorOrAUsableModel) {
  const json values = json::parse(R"([null, true, "x", [], {}, -1, 0, 1, 2, 0.5, 16, 1e6, 1e300])");
  std::mt19937 random(4);
  for (const std::string& folder : {std::string(kTinyV3), Generated("llama3"),
                                    Generated("granitemoe"), Generated("qwen3-moe-mixed")}) {
    const json original = ReadJsonObject(folder + "/config.json").value().flatten();
    for (int round = 0; round < 400; ++round) {
      json changed = original.unflatten();
      const auto setting = std::next(original.begin(), random() % original.size());
      changed[json::json_pointer(setting.key())] = values[random() % values.size()];
      const auto config = ParseConfig(changed.dump());
      if (!config.ok()) continue;
      EXPECT_GT(std::min({config->vocab_size, config->hidden_size}), 0) << changed;
      EXPECT_TRUE(std::isnormal(SoftmaxScale(*config) * config->ropes[0].mscale)) << changed;
      for (const float step : config->ropes[0].inv_freq) ASSERT_TRUE(step > 0 && step <= 1);
    }
  }
}

}  // namespace
}  // namespace tandem::engine
