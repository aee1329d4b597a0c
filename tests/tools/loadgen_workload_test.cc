// Tests the planned requests, and the prompts that are generated for them.
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <random>

#include "tools/loadgen/prompt.h"

namespace tandem::loadgen {
namespace {

// Returns the mean, and the standard deviation divided by the mean.
std::pair<double, double> MeanAndSpread(const std::vector<double>& values) {
  const double mean = std::reduce(values.begin(), values.end()) / values.size();
  const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  return {mean, std::sqrt(std::max(0.0, squares / values.size() - mean * mean)) / mean};
}

TEST(LoadgenWorkload, LengthsAndGapsHaveTheMeanAndSpreadAskedFor) {
  for (const double spread : {0.0, 0.5, 1.0}) {
    const LoadOptions load{.input = {1000, spread}, .output = {50}, .arrival_spread = 2 * spread};
    const RequestSource source = MakeRequestSource(load, {}, {.rate = 4}, /*seed=*/1, /*run=*/0);
    std::vector<double> lengths, gaps;
    double time = source()->time;
    for (int i = 0; i < 50'000; ++i) {
      const PlannedRequest request = *source();
      ASSERT_EQ(request.output_tokens, 50);
      lengths.push_back(request.input_tokens);
      gaps.push_back(request.time - std::exchange(time, request.time));
    }
    using testing::DoubleNear, testing::Pair;
    EXPECT_THAT(MeanAndSpread(lengths), Pair(DoubleNear(1000, 20), DoubleNear(spread, 0.05)));
    EXPECT_THAT(MeanAndSpread(gaps), Pair(DoubleNear(0.25, 0.01), DoubleNear(2 * spread, 0.05)));
  }
}

TEST(LoadgenWorkload, AListGivesARunForEachValue) {
  const auto names = [](const LoadOptions& load) {
    std::vector<std::string> all;
    for (const LoadLevel& level : LoadLevels(load)) all.push_back(level.ToString());
    return all;
  };
  using testing::ElementsAre;
  EXPECT_THAT(names({}), ElementsAre("concurrency 1"));
  EXPECT_THAT(names({.rates = {0.5, 2}, .concurrencies = {8}}),
              ElementsAre("rate 0.5/s, concurrency 8", "rate 2/s, concurrency 8"));
  EXPECT_THAT(names({.replay = "file", .time_scales = {2, 0}}),
              ElementsAre("time scale 2", "time scale 0, concurrency 1"));
}

// Imitates a tokenizer that makes one token of every `letters` bytes of a word and its space, and a
// template of 11 tokens.
int CountTokens(const std::string& prompt, int letters) {
  int tokens = 11;
  for (const absl::string_view word : absl::StrSplit(prompt, ' ')) {
    tokens += (static_cast<int>(word.size()) + letters) / letters;
  }
  return tokens;
}

PromptGenerator CalibratedGenerator(int letters) {
  int counts = 0;
  const absl::StatusOr<PromptGenerator> generator =
      PromptGenerator::Calibrate([&](const std::string& prompt) {
        ++counts;
        return CountTokens(prompt, letters);
      });
  EXPECT_LT(counts, 70);
  return generator.value();
}

TEST(LoadgenPrompt, HasItsLengthWithAnyTokenizerAndTraceScale) {
  std::mt19937 random(1);
  for (const int letters : {1, 2, 3, 6, 100}) {
    const PromptGenerator generator = CalibratedGenerator(letters);
    for (int trial = 0; trial < 300; ++trial) {
      tools::TraceRequest line{.input_length = 1 + static_cast<int>(random() % 20'000)};
      line.hash_ids.resize((line.input_length + 511) / 512);
      std::iota(line.hash_ids.begin(), line.hash_ids.end(), 0);
      const LoadOptions load{.length_scale = 0.001 * (1 + random() % (trial % 2 == 0 ? 9 : 99))};
      const PlannedRequest request =
          *MakeRequestSource(load, {&line, 1}, {.time_scale = 1}, trial, 0)();
      // With that tokenizer, no word is a single token.
      if (letters == 1 && request.input_tokens == generator.shortest() + 1) continue;
      ASSERT_EQ(CountTokens(generator.Build(request), letters),
                std::max(request.input_tokens, generator.shortest()))
          << letters << " letters, trial " << trial;
    }
  }
}

TEST(LoadgenPrompt, SharesWhatItsSegmentsShare) {
  std::mt19937 random(2);
  for (const int letters : {1, 3, 100}) {
    const PromptGenerator generator = CalibratedGenerator(letters);
    for (uint64_t trial = 0; trial < 100; ++trial) {
      const int shared = 2 + static_cast<int>(random() % 200);
      const auto build = [&](uint64_t own) {
        const int length = shared + 50 + static_cast<int>(random() % 200);
        return generator.Build(
            {.input_tokens = length, .segments = {{trial, shared}, {own, length}}});
      };
      const std::string a = build(1000 + trial);
      const std::string b = build(2000 + trial);
      const size_t same = std::ranges::mismatch(a, b).in1 - a.begin();
      const int tokens =
          CountTokens(a.substr(0, a.rfind(' ', same)), letters) - generator.shortest();
      // A word or two may be the same by chance.
      ASSERT_THAT(tokens, testing::AllOf(testing::Ge(shared), testing::Le(shared + 12)));
    }
  }
}

TEST(LoadgenPrompt, CalibrationFailsIfTheCountIgnoresThePrompt) {
  const auto constant = [](const std::string&) { return 5; };
  EXPECT_TRUE(absl::IsFailedPrecondition(PromptGenerator::Calibrate(constant).status()));
}

}  // namespace
}  // namespace tandem::loadgen
