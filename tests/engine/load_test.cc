// Engine::Load: what it reports about a model, and how it refuses one.
#include "tests/engine/support/driver.h"
#include "tests/engine/support/scratch_model.h"

namespace tandem::engine {
namespace {

using nlohmann::json;

absl::StatusOr<std::unique_ptr<Engine>> TryLoad(const ScratchModel& model) {
  return Engine::Load({.model = model.path(), .threads = 1, .kv_memory = 4 << 20, .mtp = true});
}

TEST(Load, NamesTheSettingOrTensorAtFault) {
  const std::vector<std::pair<json, std::string>> faults = {
      {{{"model_type", "mamba"}}, "mamba"},
      {{{"model_type", "deepseek_v32"}, {"index_topk", 2048}}, "V3.2's sparse attention"},
      {{{"quantization_config", {{"quant_method", "awq"}}}}, "awq"},
      {{{"moe_intermediate_size", 64}}, "has shape [128, 128], but config.json implies [64, 128]"},
      {{{"v_head_dim", 64}}, "model.layers.0.self_attn."},
      {{{"q_lora_rank", nullptr}}, "has no tensor model.layers.0.self_attn.q_proj.weight"},
      {{{"num_hidden_layers", 5}}, "has no tensor model.layers.4."},
  };
  for (const auto& [changes, words] : faults) {
    EXPECT_THAT(TryLoad(ScratchModel(kTinyV3, changes)), FailsWith(words));
  }
}

TEST(Load, NamesAMissingTensor) {
  for (const std::string name : {
           "model.layers.0.self_attn.kv_b_proj.weight_scale_inv",
           "model.layers.2.mlp.experts.31.down_proj.weight_scale_inv",
           "model.layers.1.mlp.gate.e_score_correction_bias",
           "model.layers.3.shared_head.norm.weight",
           "lm_head.weight",
       }) {
    const ScratchModel model(kTinyV3);
    json index = json::parse(model.Read("model.safetensors.index.json"));
    ASSERT_EQ(index["weight_map"].erase(name), 1) << name;
    model.Write("model.safetensors.index.json", index.dump());
    EXPECT_THAT(TryLoad(model), FailsWith("has no tensor " + name));
  }
}

TEST(Load, NamesAMissingFolderAndACutOffShard) {
  EXPECT_THAT(Engine::Load({.model = "no/such/model"}), FailsWith("no/such/model"));
  const ScratchModel model(Generated("llama3"));
  const std::string shard = "model-00002-of-00003.safetensors";
  std::filesystem::resize_file(model.path() / shard, 100000);
  EXPECT_THAT(TryLoad(model), FailsWith(shard + " is cut off"));
}

TEST(Load, NamesTheOptionAtFault) {
  EXPECT_THAT(Engine::Load({.model = kTinyV3, .device = "tpu"}), FailsWith("tpu"));
  EXPECT_THAT(Engine::Load({.model = kTinyV3, .isa = "neon"}), FailsWith("neon"));
  EXPECT_THAT(Engine::Load({.model = kTinyV3, .kv_dtype = "int4"}), FailsWith("int4"));
  EXPECT_THAT(Engine::Load({.model = kTinyV3, .weights = "q4"}), FailsWith("--weights"));
  for (const uint64_t bytes : {uint64_t{1000}, uint64_t{1} << 60}) {
    EXPECT_THAT(Engine::Load({.model = kTinyV3, .kv_memory = bytes}), FailsWith("--kv-memory"));
  }
}

TEST(Load, MlaKvTakesFlashMlasBytesAndIsFp8ByDefault) {
  for (const auto& [kv_dtype, row] : {std::pair("auto", 656), {"fp8", 656}, {"bf16", 1152}}) {
    const auto engine =
        LoadPoisoned({.model = kTinyV3, .kv_dtype = kv_dtype, .kv_memory = 10'000'000});
    EXPECT_EQ(engine->kv().layout()[0].block_bytes(), 64 * row) << kv_dtype;
    EXPECT_EQ(engine->kv().pool().total(), 10'000'000 / (3 * 64 * row)) << kv_dtype;
  }
}

TEST(Load, DenseKvIsBf16ByDefault) {
  const auto layout = [](const std::string& kv_dtype) {
    return LoadPoisoned({.model = Generated("llama3"), .kv_dtype = kv_dtype})->kv().layout();
  };
  // Keys and values of one head of 32.
  EXPECT_EQ(layout("auto")[0].block_bytes(), 64 * 2 * 32 * 2);
  EXPECT_EQ(layout("auto").format(), layout("bf16").format());
  EXPECT_NE(layout("fp8").format(), layout("bf16").format());
  EXPECT_LT(layout("fp8")[0].block_bytes(), layout("bf16")[0].block_bytes() * 6 / 10);
}

TEST(Load, Fp8WeightsStayOneByteEachAndProgressIsReported) {
  std::vector<double> shares;
  const auto engine = LoadPoisoned(
      {.model = kTinyV3, .mtp = true, .progress = [&](double share) { shares.push_back(share); }});
  // The two shards hold 7.7 MB, nearly all of it FP8.
  EXPECT_THAT(engine->info().weight_bytes, testing::AllOf(testing::Gt(6e6), testing::Lt(9e6)));
  ASSERT_GT(shares.size(), 1);
  EXPECT_TRUE(std::ranges::is_sorted(shares));
  EXPECT_GE(shares.front(), 0);
  EXPECT_EQ(shares.back(), 1);
}

// Disk caches are filed by these. The values of the first six are those that the release which
// introduced the disk cache computes.
TEST(Load, FingerprintsNeverChange) {
  const std::pair<std::string, std::string> models[] = {
      {Generated("llama3"), "17cf5b6de2c63db7"},
      {Generated("qwen2"), "971e8a39776353be"},
      {Generated("qwen3"), "eb426b5fb721613d"},
      {Generated("v2-lite"), "aaf3c6fbe8b5b51a"},
      {Generated("kimi-k2"), "248e2b33434d0a88"},
      {kTinyV3, "5c79376cd07ee87b"},
      {Generated("granitemoe"), "f768620911bc33e7"},
      {Generated("qwen3-moe-mixed"), "242b49bdd38021fb"}};
  for (const auto& [model, fingerprint] : models) {
    EXPECT_EQ(Engine::Identify({.model = model, .device = "cpu"}).value().fingerprint, fingerprint)
        << model;
  }
}

TEST(Load, TheFingerprintFollowsEachOfGranitesMultipliers) {
  const auto fingerprint = [](const json& changes) {
    const ScratchModel model(Generated("granitemoe"), changes);
    return Engine::Identify({.model = model.path(), .device = "cpu"}).value().fingerprint;
  };
  for (const char* key :
       {"embedding_multiplier", "attention_multiplier", "residual_multiplier", "logits_scaling"}) {
    EXPECT_NE(fingerprint({{key, 1.25}}), fingerprint(json::object())) << key;
  }
}

TEST(Load, TheFingerprintFollowsTheSettingsAndTheWeights) {
  const auto fingerprint = [](const json& changes, bool random_weights) {
    const ScratchModel model(Generated("qwen3"), changes);
    return LoadPoisoned({.model = model.path(), .random_weights = random_weights})
        ->info()
        .fingerprint;
  };
  const std::string plain = fingerprint(json::object(), false);
  EXPECT_EQ(fingerprint(json::object(), false), plain);
  EXPECT_NE(fingerprint(json::object(), true), plain);
  EXPECT_NE(fingerprint({{"rms_norm_eps", 1e-3}}, false), plain);
  EXPECT_NE(fingerprint({{"rope_parameters", {{"rope_theta", 500}}}}, false), plain);
}

}  // namespace
}  // namespace tandem::engine
