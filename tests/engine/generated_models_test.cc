// Each family against transformers, on the checkpoints of tests/data/generated.
#include "tests/engine/support/generated_case.h"

namespace tandem::engine {
namespace {

using nlohmann::json;

class GeneratedModel : public testing::TestWithParam<std::string> {};

TEST_P(GeneratedModel, MatchesTransformers) {
  const GeneratedCase expected(GetParam());
  for (const std::string& isa : UsableIsas()) {
    if (isa == "reference" && expected.IsLong()) continue;
    for (const std::string kv_dtype : {"bf16", "fp8"}) {
      const double error = expected.Error(isa, kv_dtype);
      RecordProperty(fmt::format("{}_{}", isa, kv_dtype), std::to_string(error));
      EXPECT_LT(error, expected.Tolerance(kv_dtype)) << isa << ", " << kv_dtype;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, GeneratedModel,
                         testing::Values("llama3", "llama_linear", "qwen2", "qwen2_yarn", "qwen3",
                                         "v2_lite", "v2_lite_long", "v2_groups", "kimi_k2",
                                         "kimi_k2_long", "kimi_k2_unusual", "granitemoe",
                                         "granitemoe_fp8", "qwen3_moe", "qwen3_moe_fp8",
                                         "qwen3_moe_mixed", "qwen3_attn_factor"),
                         [](const auto& info) { return info.param; });

// Rounding both weights and activations to 8 bits about doubles the error of BF16 arithmetic.
// test_granite.py compares int8 with 8-bit GEMMs in transformers, on a real model.
TEST(GeneratedModels, MixturesWithInt8WeightsStayNearTransformers) {
  for (const char* name : {"granitemoe", "granitemoe_fp8", "qwen3_moe", "qwen3_moe_fp8"}) {
    const GeneratedCase expected(name);
    const double error = expected.Error("auto", "bf16", json::object(), "int8");
    RecordProperty(name, std::to_string(error / expected.Tolerance("bf16")));
    EXPECT_LT(error, 3 * expected.Tolerance("bf16")) << name;
  }
}

TEST(GeneratedModels, AWrongSettingIsFarOutsideTheTolerance) {
  const std::vector<std::pair<std::string, json>> faults = {
      {"llama3", {{"rope_parameters", {{"rope_theta", 5000}}}}},
      {"llama3", {{"attention_bias", false}}},
      {"qwen2_yarn", {{"rope_scaling", nullptr}}},
      {"v2_groups", {{"topk_method", "greedy"}}},
      {"kimi_k2", {{"routed_scaling_factor", 2}}},
      {"kimi_k2", {{"rope_interleave", false}}},
      {"granitemoe", {{"embedding_multiplier", 1}}},
      {"granitemoe", {{"attention_multiplier", 1}}},
      {"granitemoe", {{"residual_multiplier", 1}}},
      {"granitemoe", {{"logits_scaling", 1}}},
      {"qwen3_moe", {{"norm_topk_prob", false}}},
      // The same YaRN without its attn_factor.
      {"qwen3_attn_factor",
       {{"rope_parameters",
         {{"rope_type", "yarn"},
          {"factor", 4.0},
          {"original_max_position_embeddings", 64},
          {"rope_theta", 1e6}}}}},
      // YaRN's ramp moved by a few pairs, and nothing else.
      {"kimi_k2_long", {{"original_max_position_embeddings", 8192}}},
      {"v2_lite_long", {{"original_max_position_embeddings", 8192}}},
  };
  for (const auto& [name, fault] : faults) {
    const GeneratedCase expected(name);
    EXPECT_GT(expected.Error("auto", "bf16", fault), 2 * expected.Tolerance("bf16"))
        << name << " with " << fault.dump();
  }
}

}  // namespace
}  // namespace tandem::engine
