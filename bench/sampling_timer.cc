// Times what grammar masks and penalties add to a decode step, and prints two tables.
//
//   sampling_timer FOLDER   a folder with a tokenizer
//
// No model runs. For the masks, a sleep stands in for a GPU's forward pass, and the tokens are
// random walks through the grammar. For the penalties, one CPU thread samples from V3's vocabulary.
#include <algorithm>
#include <bit>
#include <random>
#include <thread>

#include "base/stopwatch.h"
#include "engine/penalties.h"
#include "server/grammar/schema.h"
#include "server/grammar/vocabulary.h"
#include "worker/grammar/manager.h"

namespace tandem::bench {
namespace {

constexpr int kRows = 128;
constexpr int kSteps = 100;
constexpr auto kForwardPass = std::chrono::milliseconds(30);

// Formats the median and the 10th and 90th percentiles.
std::string Summary(std::vector<double> seconds, double unit) {
  std::ranges::sort(seconds);
  const auto at = [&](size_t percent) { return seconds[seconds.size() * percent / 100] / unit; };
  return fmt::format("{:.2f} ({:.2f}–{:.2f})", at(50), at(10), at(90));
}

// Returns the first allowed token after a random place.
Token AnyAllowed(std::span<const uint32_t> mask, std::mt19937& random) {
  size_t word = random() % mask.size();
  while (mask[word] == 0) word = (word + 1) % mask.size();
  const auto shift = static_cast<int>(random() % 32);
  return static_cast<Token>(32 * word) +
         (shift + std::countr_zero(std::rotr(mask[word], shift))) % 32;
}

// Returns each step's time apart from its forward pass.
std::vector<double> TimeMasks(const cluster::Vocabulary& vocabulary, const std::string& grammar,
                              bool during_step) {
  const Token stop = vocabulary.lengths_size();
  worker::Inbox inbox;
  worker::GrammarManager manager(inbox, stop + 1);
  manager.SetVocabulary(vocabulary);
  const auto begin_answer = [&](worker::Sequence& sequence) {
    sequence = {.tokens = {0}, .prompt_length = 1, .stop_tokens = {stop}};
    sequence.matcher = std::make_shared<worker::GrammarMatcher>(
        worker::GrammarMatcher::Options{stop + 1, 0, {stop}, true});
    TANDEM_CHECK(manager.Prepare(sequence, grammar).ok());
    while (sequence.UpdateMask().ok() && !sequence.ready()) inbox.Run(/*wait=*/true);
    sequence.masks_during_step = during_step;
  };
  std::vector<worker::Sequence> sequences(kRows);
  std::ranges::for_each(sequences, begin_answer);
  std::mt19937 random(1);
  std::vector<double> seconds;
  for (int step = 0; step < kSteps; ++step) {
    const Stopwatch before;
    manager.StartStep();
    std::vector<worker::Sequence*> batch;
    for (worker::Sequence& sequence : sequences) {
      TANDEM_CHECK(sequence.UpdateMask().ok());
      if (!sequence.ready()) continue;
      batch.push_back(&sequence);
      if (during_step) sequence.BeginMasks(sequence.size());
    }
    seconds.push_back(before.seconds());
    std::this_thread::sleep_for(kForwardPass);
    const Stopwatch after;
    if (during_step) std::erase_if(batch, [](auto* each) { return !each->matcher->FinishMasks(); });
    seconds.back() += after.seconds();
    for (worker::Sequence* sequence : batch) {
      sequence->tokens.push_back(AnyAllowed(sequence->SampleAt(sequence->size()).mask, random));
      if (sequence->tokens.back() == stop) begin_answer(*sequence);
    }
  }
  return seconds;
}

// Returns each step's time for one row. Its tokens have ids below 20,000, as most of a text's have.
std::vector<double> TimePenalties(int length, bool with_counts) {
  constexpr int kVocabSize = 129'280;
  const auto device = kernels::OpenDevice("cpu", "auto", 1).value();
  const kernels::TensorView logits = kernels::AllocateTensor(*device, 1, kVocabSize).value();
  engine::Penalties penalties(*device, kVocabSize);
  engine::TokenCounts counts;
  std::mt19937 random(1);
  std::vector<Token> history;
  std::vector<double> seconds;
  for (int step = 0; step < kSteps; ++step) {
    while (std::ssize(history) <= length + step) {
      history.push_back(static_cast<Token>(random() % 20'000));
    }
    std::generate_n(logits[0], kVocabSize, [&] { return std::normal_distribution(0.F)(random); });
    engine::SampleRequest request{.params = {.temperature = 0, .frequency_penalty = 0.5},
                                  .history = history};
    const engine::SequenceInput sequence{.samples = {&request, 1},
                                         .token_counts = with_counts ? &counts : nullptr};
    engine::Sampled result;
    const Stopwatch watch;
    TANDEM_CHECK(penalties.Prepare({&sequence, 1}, {&request, 1}, nullptr).ok());
    device->sampling().Sample(logits, {&request, 1}, {&result, 1}, nullptr);
    seconds.push_back(watch.seconds());
  }
  return seconds;
}

void PrintTables(const cluster::Vocabulary& vocabulary) {
  const std::pair<const char*, const char*> schemas[] = {
      {"any object", R"({"type":"object"})"},
      {"a list of records", R"({"type":"array","minItems":50,"items":{"type":"object",
         "required":["name","age"],"properties":{"name":{"type":"string","maxLength":20},
         "age":{"type":"integer"}}}})"}};
  fmt::print("| {} masks of {} tokens, ms a step | before the forward pass | during it |\n", kRows,
             vocabulary.lengths_size());
  fmt::print("|---|---|---|\n");
  for (const auto& [name, schema] : schemas) {
    const std::string grammar = server::GrammarOfSchema(schema).value();
    fmt::print("| {} | {} | {} |\n", name, Summary(TimeMasks(vocabulary, grammar, false), 1e-3),
               Summary(TimeMasks(vocabulary, grammar, true), 1e-3));
  }
  fmt::print("\n| history, tokens | µs a row, from the whole history | from counts |\n");
  fmt::print("|---|---|---|\n");
  for (const int length : {256, 4096, 32'768, 131'072}) {
    fmt::print("| {} | {} | {} |\n", length, Summary(TimePenalties(length, false), 1e-6),
               Summary(TimePenalties(length, true), 1e-6));
  }
}

}  // namespace
}  // namespace tandem::bench

int main(int argc, char** argv) {
  TANDEM_CHECK(argc == 2);
  const auto tokenizer = tandem::text::Tokenizer::Load(argv[1]).value();
  tandem::bench::PrintTables(tandem::server::VocabularyOf(tokenizer));
}
