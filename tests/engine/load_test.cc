// Engine::Load: what it reports about a model, and how it refuses one.
#include <random>

#include "engine/model_identity.h"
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
    const IdentifiedCheckpoint checkpoint = OpenCheckpoint(model, false).value();
    EXPECT_EQ(ModelFingerprint(checkpoint.config, *checkpoint.weights), fingerprint) << model;
  }
}

TEST(Load, TheFingerprintFollowsEachOfGranitesMultipliers) {
  const auto fingerprint = [](const json& changes) {
    const ScratchModel model(Generated("granitemoe"), changes);
    return ModelFingerprint(ReadIdentifiedConfig(model.path()).value().config,
                            *Weights::Open(model.path()).value());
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

// The expected names are from the log of the release that introduced the disk cache.
TEST(Load, Format1OriginsNeverChange) {
  EXPECT_EQ(LoadPoisoned({.model = kTinyV3, .isa = "reference", .digest_weights = true})
                ->info()
                .format1_kv_origin,
            "5c79376cd07ee87b-f0146b535ed78402 cpu reference");
  EXPECT_EQ(WithQuantization("5c79376cd07ee87b-f0146b535ed78402", {.weights = "int8"}),
            "5c79376cd07ee87b-int8-f0146b535ed78402");
}

TEST(Load, AnyChangedBitOfTheWeightsChangesTheIdentity) {
  const ScratchModel model(Generated("llama3"));
  const auto identify = [&] { return Engine::Identify({.model = model.path(), .device = "cpu"}); };
  const std::string original = identify().value().fingerprint;
  std::mt19937 random(1);
  for (int round = 0; round < 12; ++round) {
    const std::string shard = fmt::format("model-0000{}-of-00003.safetensors", 1 + round % 3);
    const std::string content = model.Read(shard);
    std::string changed = content;
    changed[changed.size() - 1 - random() % (changed.size() / 2)] ^= 1;
    model.Write(shard, changed);
    EXPECT_NE(identify().value().fingerprint, original) << round;
    model.Write(shard, content);
  }
  EXPECT_EQ(identify().value().fingerprint, original);
}

TEST(Load, AFileThatChangesDuringTheLoadIsAnError) {
  namespace fs = std::filesystem;
  const std::string shard = "model-00002-of-000002.safetensors";
  using Change = std::function<void(const ScratchModel&)>;
  const Change rewrite = [&](const ScratchModel& model) {
    const fs::file_time_type time = fs::last_write_time(model.path() / shard);
    std::string content = model.Read(shard);
    content[content.size() / 2] ^= 1;
    model.Write(shard, content);
    fs::last_write_time(model.path() / shard, time);
  };
  const Change replace = [&](const ScratchModel& model) {
    model.Write("new", model.Read(shard));
    fs::rename(model.path() / "new", model.path() / shard);
  };
  const Change cut = [&](const ScratchModel& model) { fs::resize_file(model.path() / shard, 10); };
  for (const Change& change : {rewrite, replace, cut}) {
    const ScratchModel model(kTinyV3);
    const auto progress = [&](double share) {
      if (share == 0) change(model);
    };
    EXPECT_THAT(Engine::Load({.model = model.path(),
                              .threads = 1,
                              .kv_memory = 4 << 20,
                              .mtp = true,
                              .progress = progress}),
                FailsWith(shard));
  }
}

}  // namespace
}  // namespace tandem::engine
