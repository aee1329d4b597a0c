#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/checkpoint/weights.h"
#include "engine/config/families.h"
#include "tests/engine/support/scratch_model.h"

namespace tandem::engine {
namespace {

using kernels::WeightFormat;

std::unique_ptr<Weights> RandomV3() { return Weights::Random(ReadModelConfig(kTinyV3).value()); }

std::vector<float> Values(const absl::StatusOr<StoredMatrix>& matrix) {
  const kernels::HostMatrix& view = matrix.value().view;
  std::vector<float> values(static_cast<size_t>(view.rows) * view.cols);
  for (int i = 0; i < std::ssize(values); ++i) {
    values[i] = view.At(i / view.cols, i % view.cols);
  }
  return values;
}

TEST(RandomWeights, HaveThePublishedTypes) {
  const auto type = [](const std::string& name) {
    return RandomV3()->Matrix(name + ".weight", 3, 5).value().view.format;
  };
  EXPECT_EQ(type("model.layers.0.self_attn.kv_a_proj_with_mqa"), WeightFormat::kFp8);
  EXPECT_EQ(type("model.layers.1.mlp.experts.7.gate_proj"), WeightFormat::kFp8);
  for (const char* name :
       {"model.embed_tokens", "lm_head", "model.layers.1.mlp.gate", "model.layers.3.eh_proj"}) {
    EXPECT_EQ(type(name), WeightFormat::kBf16) << name;
  }
}

TEST(RandomWeights, DependOnTheNameAlone) {
  const auto weights = RandomV3();
  const std::vector<float> other = Values(weights->Matrix("k_proj.weight", 9, 70));
  const std::vector<float> later = Values(weights->Matrix("q_proj.weight", 9, 70));
  EXPECT_EQ(later, Values(RandomV3()->Matrix("q_proj.weight", 9, 70)));
  EXPECT_NE(later, other);
}

TEST(RandomWeights, AreBellShapedAndKeepAVectorsSize) {
  for (const char* name : {"q_proj.weight", "lm_head.weight"}) {
    const std::vector<float> values = Values(RandomV3()->Matrix(name, 700, 900));
    const auto moment = [&](int power) {
      double sum = 0;
      for (const float value : values) sum += std::pow(value * std::sqrt(900), power);
      return sum / static_cast<double>(values.size());
    };
    EXPECT_NEAR(moment(1), 0, 0.01) << name;
    EXPECT_NEAR(moment(2), 1, 0.1) << name;
    // 3 for a normal distribution, and 1.8 for a uniform one.
    EXPECT_NEAR(moment(4) / std::pow(moment(2), 2), 3, 0.4) << name;
  }
}

TEST(RandomWeights, RoutersSpreadTokensOverAllExperts) {
  constexpr int kTokens = 1280;
  constexpr int kExperts = 32;
  constexpr int kWidth = 512;
  const auto weights = RandomV3();
  const auto tokens = Values(weights->Matrix("model.embed_tokens.weight", kTokens, kWidth));
  const auto router = Values(weights->Matrix("mlp.gate.weight", kExperts, kWidth));
  const auto bias = weights->Vector("mlp.gate.e_score_correction_bias", kExperts).value();
  std::vector<int> loads(kExperts);
  for (int token = 0; token < kTokens; ++token) {
    const float* input = &tokens[token * kWidth];
    std::vector<float> scores = bias;
    for (int expert = 0; expert < kExperts; ++expert) {
      const float logit = std::inner_product(input, input + kWidth, &router[expert * kWidth], 0.0F);
      scores[expert] += 1 / (1 + std::exp(-logit));
    }
    ++loads[std::ranges::max_element(scores) - scores.begin()];
  }
  EXPECT_GT(std::ranges::min(loads), kTokens / kExperts / 2);
  EXPECT_LT(std::ranges::max(loads), kTokens / kExperts * 2);
}

}  // namespace
}  // namespace tandem::engine
