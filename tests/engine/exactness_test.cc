// One seed, one answer: no bit of a result depends on how the work was arranged.
#include <algorithm>

#include "tests/engine/support/driver.h"
#include "tests/engine/support/scratch_model.h"

namespace tandem::engine {
namespace {

using nlohmann::json;

constexpr SampleRequest kSeeded{.params = {.top_k = 50, .top_p = 0.95F, .seed = 9},
                                .top_logprobs = 3};

struct Shape {
  std::string name;
  std::string model;
  // If there are any, the weights are made up. They make sums long enough to be split in blocks.
  json changes = json::object();
  // Of the longest text. Attention splits long contexts over threads.
  int length = 0;
  std::string weights = "stored";
};

void PrintTo(const Shape& shape, std::ostream* out) { *out << shape.name; }

std::vector<Shape> Shapes() {
  return {
      {.name = "llama3", .model = Generated("llama3"), .length = 1000},
      {.name = "qwen2", .model = Generated("qwen2"), .length = 2200},
      {.name = "qwen3", .model = Generated("qwen3"), .length = 300},
      {.name = "v2_lite", .model = Generated("v2-lite"), .length = 2200},
      {.name = "kimi_k2", .model = Generated("kimi-k2"), .length = 300},
      {.name = "granitemoe", .model = Generated("granitemoe"), .length = 300},
      {.name = "qwen3_moe_fp8", .model = Generated("qwen3-moe-fp8"), .length = 300},
      {.name = "tiny_v3", .model = kTinyV3, .length = 600},
      {.name = "qwen3_int8", .model = Generated("qwen3"), .length = 300, .weights = "int8"},
      {.name = "granitemoe_int8",
       .model = Generated("granitemoe"),
       .length = 300,
       .weights = "int8"},
      {.name = "tiny_v3_int8", .model = kTinyV3, .length = 300, .weights = "int8"},
      {"wide_qwen3",
       Generated("qwen3"),
       {{"hidden_size", 1100}, {"intermediate_size", 2300}, {"num_hidden_layers", 1}},
       150},
      {"wide_v3",
       kTinyV3,
       {{"hidden_size", 1100}, {"num_attention_heads", 18}, {"num_hidden_layers", 2}},
       150},
  };
}

// A text on its way through an engine.
struct Progress {
  Text text;
  PageLease lease;
  std::vector<Sampled> results;
  // The present step's. It may end in wrong tokens, as a step with a rejected draft does.
  std::vector<Token> tokens;
  std::vector<SampleRequest> samples;

  int done() const { return static_cast<int>(results.size()); }

  // Up to `max_tokens` tokens. Pages are taken late, so that those of different texts alternate.
  SequenceInput NextStep(std::mt19937& random, int max_tokens) {
    const int count = std::min(1 + static_cast<int>(random() % max_tokens), text.size() - done());
    tokens.assign(text.tokens.begin() + done(), text.tokens.begin() + done() + count);
    if (done() + count >= text.prompt_length) tokens.resize(count + random() % 3, 7);
    samples = Requests(kSeeded, done() + 1, done() + count);
    ThrowIfError(lease.GrowTo(done() + static_cast<int>(tokens.size())));
    return {tokens, done(), text.prompt_length, lease.pages(), samples};
  }
};

// Runs the texts together, in a new order and in chunks of new sizes at every step.
std::vector<std::vector<std::string>> Interleaved(Engine& engine, const std::vector<Text>& texts,
                                                  std::mt19937& random) {
  std::vector<Progress> all;
  std::vector<Progress*> running;
  all.reserve(texts.size());
  running.reserve(texts.size());
  for (const Text& text : texts) {
    running.push_back(&all.emplace_back(Progress{text, engine.kv().pool().Reserve(0).value()}));
  }
  std::vector<Sampled> results;
  while (!running.empty()) {
    std::ranges::shuffle(running, random);
    const int share = EngineOptions().max_step_tokens / static_cast<int>(running.size()) - 2;
    const int max_tokens = std::min(std::array{1, 2, 9, 150}[random() % 4], share);
    std::vector<SequenceInput> steps;
    steps.reserve(running.size());
    for (Progress* one : running) steps.push_back(one->NextStep(random, max_tokens));
    results = RunStep(engine, {steps});
    size_t next = 0;
    for (Progress* one : running) {
      for (size_t i = 0; i < one->samples.size(); ++i) one->results.push_back(results.at(next++));
    }
    std::erase_if(running, [](const Progress* one) { return one->done() == one->text.size(); });
  }
  std::vector<std::vector<std::string>> described;
  described.reserve(all.size());
  for (const Progress& one : all) described.push_back(Describe(one.results));
  return described;
}

class Exactness : public testing::TestWithParam<std::tuple<Shape, std::string, std::string>> {
 protected:
  static const Shape& shape() { return std::get<0>(GetParam()); }
  static bool IsSlow() { return std::get<1>(GetParam()) == "reference"; }

  std::unique_ptr<Engine> Load(int threads) const {
    return LoadPoisoned({.model = model_.path(),
                         .isa = std::get<1>(GetParam()),
                         .threads = threads,
                         .kv_dtype = std::get<2>(GetParam()),
                         // The reference has no int8.
                         .weights = IsSlow() ? "stored" : shape().weights,
                         .random_weights = !shape().changes.empty()});
  }

  // Every generated checkpoint has at least this many tokens.
  Text NewText(int length, int prompt_length) {
    return RandomText(random_, 211, length, prompt_length);
  }

  std::mt19937 random_{11};
  const ScratchModel model_{shape().model, shape().changes};
};

TEST_P(Exactness, BatchChunksThreadsAndDroppedTokensChangeNoBit) {
  std::vector<Text> texts = {NewText(1, 1), NewText(66, 64)};
  if (!IsSlow()) {
    texts.push_back(NewText(shape().length, shape().length - 40));
    for (int i = 0; i < 30; ++i) texts.push_back(NewText(2 + i % 9, 1 + i % 2));
  }
  const auto alone = Load(1);
  const auto together = Interleaved(*Load(3), texts, random_);
  for (size_t i = 0; i < texts.size(); ++i) {
    const std::vector<std::string> expected = Describe(SampleAlong(*alone, texts[i], kSeeded));
    ASSERT_EQ(together[i].size(), expected.size());
    for (size_t row = 0; row < expected.size(); ++row) {
      ASSERT_THAT(expected[row], testing::Not(testing::HasSubstr("nan")));
      ASSERT_EQ(together[i][row], expected[row]) << "text " << i << ", token " << row;
    }
  }
}

TEST_P(Exactness, PagesCopiedAsEachLayerIsReportedServeAnotherEngine) {
  const Text text = NewText(70, 67);
  const auto prefill = Load(2);
  const auto decode = Load(1);
  const PageLease from = prefill->kv().pool().Reserve(text.prompt_length).value();
  const PageLease unused = decode->kv().pool().Reserve(1).value();
  const PageLease to = decode->kv().pool().Reserve(text.size()).value();
  int layers = 0;
  const auto copy = [&](int layer) {
    EXPECT_EQ(layer, layers++);
    for (size_t i = 0; i < from.pages().size(); ++i) {
      std::ranges::copy(prefill->kv().Page(layer, from.pages()[i]),
                        decode->kv().Page(layer, to.pages()[i]).begin());
    }
  };
  const std::span tokens(text.tokens);
  const SequenceInput prompt{tokens.first(text.prompt_length), 0, text.prompt_length, from.pages()};
  RunStep(*prefill, {.sequences = {&prompt, 1}, .on_cache_written = copy});
  ASSERT_EQ(layers, prefill->kv().layout().size());

  const auto samples = Requests(kSeeded, text.prompt_length + 1, text.size());
  const SequenceInput rest{tokens.subspan(text.prompt_length), text.prompt_length,
                           text.prompt_length, to.pages(), samples};
  const std::vector<Sampled> results = RunStep(*decode, {{&rest, 1}});
  EXPECT_EQ(Describe(results), Describe(SampleAlong(*prefill, text, kSeeded, text.prompt_length)));
  for (int layer = 0; layer < layers; ++layer) {
    const auto page = decode->kv().Page(layer, unused.pages()[0]);
    EXPECT_EQ(std::ranges::count(page, kPoison), std::ssize(page)) << "layer " << layer;
  }
}

// The shapes take turns with the instruction sets and KV dtypes. With `quick`, it returns each
// shape's turn, and otherwise all other combinations.
std::vector<Exactness::ParamType> Combinations(bool quick) {
  const std::vector<std::string> isas = UsableIsas();
  std::vector<Exactness::ParamType> chosen;
  size_t turn = 0;
  for (const Shape& shape : Shapes()) {
    for (size_t isa = 0; isa < isas.size(); ++isa) {
      for (const bool fp8 : {false, true}) {
        // The reference runs only the short texts, so it has a turn besides the tuned kernels'.
        const bool tuned_turn = isa > 0 && isa - 1 == turn / 2 % (isas.size() - 1);
        const bool reference_turn = isa == 0 && turn % 3 == 0;
        const bool own_turn = (tuned_turn || reference_turn) && fp8 == (turn % 2 == 1);
        if (own_turn == quick) chosen.emplace_back(shape, isas[isa], fp8 ? "fp8" : "bf16");
      }
    }
    ++turn;
  }
  return chosen;
}

std::string NameOfCombination(const testing::TestParamInfo<Exactness::ParamType>& info) {
  const auto& [shape, isa, kv_dtype] = info.param;
  return shape.name + "_" + isa + "_" + kv_dtype;
}

INSTANTIATE_TEST_SUITE_P(, Exactness, testing::ValuesIn(Combinations(true)), NameOfCombination);
INSTANTIATE_TEST_SUITE_P(LONG_, Exactness, testing::ValuesIn(Combinations(false)),
                         NameOfCombination);

}  // namespace
}  // namespace tandem::engine
