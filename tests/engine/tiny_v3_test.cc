// DeepSeek-V3's architecture against transformers. tests/data/tiny-v3/README.md has the tolerances.
#include <fstream>

#include "base/files.h"
#include "tests/engine/support/driver.h"
#include "tests/engine/support/scratch_model.h"

namespace tandem::engine {
namespace {

using nlohmann::json;

constexpr double kTinyV3Tolerance = 0.05;
// Enough of the engine's best tokens to hold the three that are expected.
constexpr int kTinyV3Top = 128;
constexpr SampleRequest kGreedy{.params = {.temperature = 0}, .top_logprobs = kTinyV3Top};

std::vector<json> ReadLines(const std::string& name, size_t count) {
  std::ifstream file(std::filesystem::path(kTinyV3) / name);
  std::vector<json> lines;
  for (std::string line; lines.size() < count && std::getline(file, line);) {
    lines.push_back(json::parse(line));
  }
  TANDEM_CHECK(lines.size() == count);
  return lines;
}

// Whether transformers too gives this draft instead of its usual one, when rounding tips a tie.
bool IsCloseCall(size_t answer, size_t draft, Token token) {
  static const json calls =
      ReadJsonObject(std::filesystem::path(kTinyV3) / "close_calls.json").value()["close_calls"];
  const json call = {{"answer", answer}, {"draft", draft}, {"token", token}};
  return std::find(calls.begin(), calls.end(), call) != calls.end();
}

// The chat prompt for "Tell a story about Kai."
std::vector<Token> StoryPrompt() { return {0, 833, 624, 289, 636, 645, 791, 15, 834}; }

class TinyV3 : public testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  // The reference kernels are slow, so they get only some of the answers.
  static size_t Answers(size_t all) { return std::get<0>(GetParam()) == "reference" ? 4 : all; }

  const std::unique_ptr<Engine> engine_ = LoadPoisoned({.model = kTinyV3,
                                                        .isa = std::get<0>(GetParam()),
                                                        .kv_dtype = std::get<1>(GetParam()),
                                                        .mtp = true});
};

TEST_P(TinyV3, GivesEveryAnswerAndAcceptsEveryDraft) {
  MeanError error;
  const std::vector<json> cases = ReadLines("expected.jsonl", Answers(40));
  for (size_t index = 0; index < cases.size(); ++index) {
    const json& expected = cases[index];
    SCOPED_TRACE(expected["question"].get<std::string>());
    const std::vector<Token> answer = expected["answer_ids"];
    const int length = static_cast<int>(answer.size());
    const Generation ours = Generate(*engine_, expected["prompt_ids"], length, kGreedy, 1);
    ASSERT_EQ(ours.tokens(), answer);
    for (int i = 0; i < length; ++i) {
      error.Add(ours.answer[i], expected["top_ids"][i], expected["top_logprobs"][i]);
    }
    int accepted = 0;
    for (int step = 0; step + accepted < length - 1; ++step) {
      const Token draft = ours.proposed.at(step)[0].token;
      if (IsCloseCall(index, step + accepted, draft)) continue;
      ASSERT_EQ(draft, expected["draft_ids"][step + accepted++]);
    }
    EXPECT_EQ(ours.accepted, accepted);
  }
  RecordProperty("error", std::to_string(error.value()));
  EXPECT_LT(error.value(), kTinyV3Tolerance);
}

// Two drafts after each of the answer's tokens but the last, with one token in each step.
std::vector<std::vector<Sampled>> DraftsAlong(Engine& engine, const json& expected) {
  std::vector<Token> tokens = expected["prompt_ids"];
  const int prompt_length = static_cast<int>(tokens.size());
  for (const Token token : expected["answer_ids"]) tokens.push_back(token);
  const int length = static_cast<int>(tokens.size());
  const PageLease lease = engine.kv().pool().Reserve(length).value();
  std::vector<std::vector<Sampled>> proposed;
  for (int start = 0, end = prompt_length; end < length - 1; start = end++) {
    const SequenceInput step{std::span(tokens).subspan(start, end - start), start, prompt_length,
                             lease.pages()};
    RunStep(engine, {{&step, 1}, /*max_drafts=*/2});
    const DraftRequest draft{0, std::span(tokens).first(end + 1), lease.pages(), 2, kGreedy};
    proposed.push_back(RunDrafter(engine, {&draft, 1}));
  }
  return proposed;
}

TEST_P(TinyV3, TheMtpLayerMatchesTransformers) {
  const std::vector<json> answers = ReadLines("expected.jsonl", Answers(16));
  const std::vector<json> expected = ReadLines("expected_mtp.jsonl", answers.size());
  MeanError first;
  MeanError second;
  for (size_t answer = 0; answer < answers.size(); ++answer) {
    const auto proposed = DraftsAlong(*engine_, answers[answer]);
    const json& once = expected[answer]["first"];
    const json& again = expected[answer]["second"];
    ASSERT_EQ(proposed.size(), once["top_ids"].size());
    for (size_t i = 0; i < proposed.size(); ++i) {
      if (IsCloseCall(answer, i, proposed[i].at(0).token)) continue;
      ASSERT_EQ(proposed[i].at(0).token, answers[answer]["draft_ids"][i]);
      first.Add(proposed[i].at(0), once["top_ids"][i], once["top_logprobs"][i]);
      second.Add(proposed[i].at(1), again["top_ids"][i], again["top_logprobs"][i]);
    }
  }
  RecordProperty("first", std::to_string(first.value()));
  RecordProperty("second", std::to_string(second.value()));
  EXPECT_LT(first.value(), kTinyV3Tolerance);
  // With FP8 KV, transformers' own second drafts move by 0.085.
  EXPECT_LT(second.value(), std::get<1>(GetParam()) == "fp8" ? 0.1 : kTinyV3Tolerance);
}

TEST_P(TinyV3, DraftingChangesNoBitOfAnAnswer) {
  for (const float temperature : {0.0F, 1.7F}) {
    const SampleRequest like{.params = {.temperature = temperature, .seed = 3}, .top_logprobs = 2};
    const int length = static_cast<int>(Answers(25)) * 6;
    const auto plain = Describe(Generate(*engine_, StoryPrompt(), length, like, 0).answer);
    for (const int drafts : {1, 3}) {
      EXPECT_EQ(Describe(Generate(*engine_, StoryPrompt(), length, like, drafts).answer), plain)
          << drafts << " drafts at temperature " << temperature;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    , TinyV3, testing::Combine(testing::ValuesIn(UsableIsas()), testing::Values("bf16", "fp8")),
    [](const auto& info) { return std::get<0>(info.param) + "_" + std::get<1>(info.param); });

// The share of a story's tokens that the MTP layer drafts rightly, when it drafts at every
// position.
double DraftedShare(Engine& engine, const SampleRequest& like) {
  constexpr int kLength = 100;
  std::vector<Token> tokens = StoryPrompt();
  const int prompt_length = static_cast<int>(tokens.size());
  const PageLease lease = engine.kv().pool().Reserve(prompt_length + kLength).value();
  std::vector<Sampled> results;
  std::vector<Sampled> proposed;
  int right = 0;
  for (int start = 0, end = prompt_length; end < prompt_length + kLength; start = end++) {
    const auto samples = Requests(like, end, end);
    const SequenceInput step{std::span(tokens).subspan(start), start, prompt_length, lease.pages(),
                             samples};
    results = RunStep(engine, {{&step, 1}, /*max_drafts=*/1});
    tokens.push_back(results.at(0).token);
    right += !proposed.empty() && proposed[0].token == tokens.back() ? 1 : 0;
    const DraftRequest draft{0, tokens, lease.pages(), 1, like};
    proposed = RunDrafter(engine, {&draft, 1});
  }
  return right / (kLength - 1.0);
}

TEST(TinyV3Stories, SampledDraftsAreRightAsOftenAsWithTransformers) {
  constexpr int kStories = 32;
  const auto engine = LoadPoisoned({.model = kTinyV3, .mtp = true});
  for (const auto& [temperature, expected] : {std::pair(1.0F, 0.840), std::pair(1.7F, 0.638)}) {
    double share = 0;
    for (uint64_t seed = 0; seed < kStories; ++seed) {
      share +=
          DraftedShare(*engine, {.params = {.temperature = temperature, .seed = seed}}) / kStories;
    }
    RecordProperty(fmt::format("at_{}", temperature), std::to_string(share));
    EXPECT_NEAR(share, expected, 0.03) << temperature;
  }
}

}  // namespace
}  // namespace tandem::engine
