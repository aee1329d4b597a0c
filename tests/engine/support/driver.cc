#include "tests/engine/support/driver.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace tandem::engine {

std::vector<std::string> UsableIsas() {
  std::vector<std::string> isas = {"reference"};
  if (__builtin_cpu_supports("avx2")) isas.emplace_back("avx2");
  if (__builtin_cpu_supports("avx512bw")) isas.emplace_back("avx512");
  return isas;
}

std::unique_ptr<Engine> LoadPoisoned(EngineOptions options) {
  if (options.threads == 0) options.threads = 2;
  if (!options.kv_memory) options.kv_memory = 48 << 20;
  std::unique_ptr<Engine> engine = Engine::Load(options).value();
  // The emulated GPU's memory starts as poison.
  if (engine->kv().staging() != nullptr) return engine;
  const std::span<std::byte> memory = engine->kv().memory().bytes();
  std::memset(memory.data(), static_cast<int>(kPoison), memory.size());
  return engine;
}

void ThrowIfError(const absl::Status& status) {
  if (!status.ok()) throw absl::BadStatusOrAccess(status);
}

std::vector<Sampled> RunStep(Engine& engine, const StepInput& input) {
  return engine.Launch(input, engine.Describe(input)).value()->Wait().value();
}

std::vector<Sampled> RunDrafter(Engine& engine, std::span<const DraftRequest> requests) {
  return engine.drafter()->Propose(requests).value()->Wait().value();
}

Text RandomText(std::mt19937& random, int vocab_size, int length, int prompt_length) {
  Text text{std::vector<Token>(length), prompt_length};
  for (Token& token : text.tokens) token = static_cast<Token>(random() % vocab_size);
  return text;
}

std::vector<SampleRequest> Requests(const SampleRequest& like, int first, int last) {
  std::vector<SampleRequest> requests;
  for (int position = first; position <= last; ++position) {
    requests.emplace_back(like).position = position;
  }
  return requests;
}

std::vector<Sampled> SampleAlong(Engine& engine, const Text& text, const SampleRequest& like,
                                 int first) {
  const int chunk = EngineOptions().max_step_tokens;
  const PageLease lease = engine.kv().pool().Reserve(text.size()).value();
  std::vector<Sampled> all;
  std::vector<Sampled> results;
  for (int start = 0; start < text.size(); start += chunk) {
    const int end = std::min(start + chunk, text.size());
    const std::vector<SampleRequest> samples = Requests(like, std::max(start, first) + 1, end);
    const SequenceInput step{std::span(text.tokens).subspan(start, end - start), start,
                             text.prompt_length, lease.pages(), samples};
    results = RunStep(engine, {{&step, 1}});
    TANDEM_CHECK(results.size() == samples.size());
    std::ranges::move(results, std::back_inserter(all));
  }
  return all;
}

std::vector<Sampled> Score(Engine& engine, const Text& text, int top, int first) {
  return SampleAlong(engine, text, {.params = {.temperature = 0}, .top_logprobs = top}, first);
}

std::vector<Token> Generation::tokens() const {
  std::vector<Token> tokens(answer.size());
  std::ranges::transform(answer, tokens.begin(), &Sampled::token);
  return tokens;
}

Generation Generate(Engine& engine, const std::vector<Token>& prompt, int count,
                    const SampleRequest& like, int drafts) {
  const int prompt_length = static_cast<int>(prompt.size());
  const PageLease lease = engine.kv().pool().Reserve(prompt_length + count + 2 * drafts).value();
  Generation generation;
  std::vector<Token> tokens = prompt;
  std::vector<Sampled> proposed;
  std::vector<Sampled> results;
  for (int start = 0;; start = static_cast<int>(tokens.size()) - 1) {
    const int known = static_cast<int>(tokens.size());
    for (const Sampled& draft : proposed) tokens.push_back(draft.token);
    const auto samples = Requests(like, known, static_cast<int>(tokens.size()));
    const SequenceInput step{std::span(tokens).subspan(start), start, prompt_length, lease.pages(),
                             samples};
    results = RunStep(engine, {{&step, 1}, drafts});
    tokens.resize(known);
    for (size_t i = 0; i < results.size(); ++i) {
      const bool right = i < proposed.size() && proposed[i].token == results[i].token;
      generation.accepted += i == 0 && right ? 1 : 0;
      generation.answer.push_back(results[i]);
      if (std::ssize(generation.answer) == count) return generation;
      tokens.push_back(results[i].token);
      if (!right) break;
    }
    if (drafts == 0) continue;
    const DraftRequest draft{0, tokens, lease.pages(), drafts, like};
    proposed = RunDrafter(engine, {&draft, 1});
    TANDEM_CHECK(std::ssize(proposed) == drafts);
    generation.proposed.push_back(proposed);
  }
}

std::string Describe(const Sampled& sampled) {
  // fmt prints the fewest digits that tell a float from every other.
  std::string text = fmt::format("{}: {}", sampled.token, sampled.logprob);
  for (const auto& [token, logprob] : sampled.top) text += fmt::format(", {}: {}", token, logprob);
  return text;
}

std::vector<std::string> Describe(const std::vector<Sampled>& results) {
  std::vector<std::string> texts;
  texts.reserve(results.size());
  for (const Sampled& sampled : results) texts.push_back(Describe(sampled));
  return texts;
}

void MeanError::Add(const Sampled& ours, const std::vector<Token>& ids,
                    const std::vector<float>& logprobs) {
  for (size_t i = 0; i < ids.size(); ++i) {
    const auto found = std::ranges::find(ours.top, ids[i], &kernels::TokenLogprob::token);
    sum_ += found == ours.top.end() ? std::numeric_limits<double>::infinity()
                                    : std::abs(found->logprob - logprobs.at(i));
    ++count_;
  }
}

}  // namespace tandem::engine
