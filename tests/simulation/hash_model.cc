#include "tests/simulation/hash_model.h"

#include <algorithm>
#include <bitset>
#include <numeric>
#include <utility>

#include "tests/server/support.h"

namespace tandem::simulation {
namespace {

// The state group or the drafter's group comes after these.
constexpr int kLayers = 2;
constexpr int kMaxPages = 64;

CacheLayout LayoutOf(const ModelTraits& traits) {
  TANDEM_CHECK(traits.pages <= kMaxPages);
  TANDEM_CHECK(!traits.drafter || traits.state_slots == 0);
  std::vector<CacheGroup> groups(kLayers, {.format = "tokens", .row_bytes = sizeof(Token)});
  if (traits.state_slots > 0) groups.push_back({CacheGroup::Kind::kState, "sum", sizeof(Token)});
  if (traits.drafter)
    groups.push_back({.format = "tokens", .row_bytes = sizeof(Token), .drafter = true});
  return CacheLayout(std::move(groups));
}

std::vector<Token> AsciiTokens() {
  std::vector<Token> tokens;
  for (Token token = 2; token < server::kVocabSize; ++token) {
    const std::string text = server::TestTokenizer().Decode({&token, 1}, /*skip_special=*/true);
    if (std::ranges::all_of(text, [](char byte) { return byte > 0; })) tokens.push_back(token);
  }
  return tokens;
}

}  // namespace

Token NextToken(std::span<const Token> history) {
  static const std::vector<Token> tokens = AsciiTokens();
  uint32_t hash = 0;
  for (uint32_t i = 0; i < history.size(); ++i) hash += (history[i] + 1) * (2 * i + 1);
  hash = (hash ^ hash >> 13) * 2654435761U >> 8;
  return hash % 151 == 0 ? server::kEndOfText : tokens[hash % tokens.size()];
}

Token NextAllowed(Token token, std::span<const uint32_t> mask) {
  while (!mask.empty() && (mask[token / 32] >> token % 32 & 1) == 0) {
    token = (token + 1) % server::kVocabSize;
  }
  return token;
}

class HashModel::Handle final : public engine::StepHandle {
 public:
  Handle(HashModel& model, std::shared_ptr<Step> step) : model_(model), step_(std::move(step)) {
    ++model_.counts_.in_flight;
  }
  ~Handle() override {
    if (step_ != nullptr) Wait().IgnoreError();
  }

  absl::StatusOr<std::vector<engine::Sampled>> Wait() override {
    while (!step_->computed) model_.ComputeOldest();
    --model_.counts_.in_flight;
    return std::exchange(step_, nullptr)->results;
  }

 private:
  HashModel& model_;
  std::shared_ptr<Step> step_;
};

HashModel::HashModel(const ModelTraits& traits)
    : traits_(traits),
      info_{.vocab_size = server::kVocabSize,
            .max_positions = 1 << 20,
            .asynchronous = traits.asynchronous,
            .max_tokens_without_waits = traits.max_tokens_without_waits},
      memory_(LayoutOf(traits).MemoryBytes(traits.pages, traits.state_slots) / sizeof(Token)),
      kv_(LayoutOf(traits), std::as_writable_bytes(std::span(memory_)), traits.pages,
          traits.state_slots) {}

Token& HashModel::Row(std::span<const engine::PageId> pages, int group, int position) {
  TANDEM_CHECK(position / kPageTokens < std::ssize(pages));
  const size_t page = static_cast<size_t>(pages[position / kPageTokens]);
  return memory_[kv_.memory().offset(group) / sizeof(Token) + page * kPageTokens +
                 position % kPageTokens];
}

void HashModel::ReadHistory(std::span<const engine::PageId> pages, int length) {
  history_.resize(length);
  for (int i = 0; i < length; ++i) history_[i] = Row(pages, i % kLayers, i);
}

engine::StepMetadata HashModel::Describe(const engine::StepInput& input) {
  engine::StepMetadata own{.sequences = static_cast<int>(input.sequences.size()),
                           .max_drafts = input.max_drafts};
  for (const auto& sequence : input.sequences)
    own.tokens += static_cast<int>(sequence.tokens.size());
  own.max_rank_tokens = own.tokens;
  return own;
}

absl::StatusOr<std::unique_ptr<engine::StepHandle>> HashModel::Launch(
    const engine::StepInput& input, const engine::StepMetadata& unit) {
  auto step = std::make_shared<Step>();
  size_t prompt_chunks = 0;
  std::vector<engine::SampleRequest> samples;
  for (const engine::SequenceInput& sequence : input.sequences) {
    Input& copy = step->inputs.emplace_back(
        Input{.tokens = {sequence.tokens.begin(), sequence.tokens.end()},
              .start = sequence.start,
              .pages = {sequence.block_table.begin(), sequence.block_table.end()},
              .state_slot = sequence.state_slot,
              .previous_sample = sequence.previous_sample});
    for (const engine::SampleRequest& sample : sequence.samples) {
      // Penalties need every token before the sampled one that the device does not have.
      const int on_device = sequence.previous_sample >= 0 ? 1 : 0;
      TANDEM_CHECK(!sample.params.penalizes() ||
                   std::ssize(sample.history) == sample.position - on_device);
      samples.push_back(sample);
      copy.sample_positions.push_back(sample.position);
    }
    counts_.tokens += static_cast<int>(sequence.tokens.size());
    if (sequence.previous_sample >= 0) ++counts_.placeholders;
    if (sequence.start < sequence.prompt_length) ++prompt_chunks;
  }
  ++counts_.steps;
  if (prompt_chunks > 0 && prompt_chunks < input.sequences.size()) ++counts_.mixed_steps;
  counts_.last_unit = unit;
  max_drafts_ = input.max_drafts;

  if (on_forward) on_forward();
  if (input.before_sampling && !samples.empty()) RETURN_IF_ERROR(input.before_sampling(samples));
  for (const auto& sample : samples)
    step->masks.emplace_back(sample.mask.begin(), sample.mask.end());
  queue_.push_back(last_launched_ = step);
  if (!traits_.asynchronous) ComputeOldest();
  for (int group = 0; input.on_cache_written && group < kv_.layout().target_groups(); ++group) {
    input.on_cache_written(group);
  }
  return std::make_unique<Handle>(*this, std::move(step));
}

void HashModel::AwaitWrites() {
  while (!queue_.empty()) ComputeOldest();
}

// A page that is freed under a running step spoils an answer only if a link writes to it just then,
// which no schedule of whole loop iterations brings about. So this catches the freeing itself.
void HashModel::CheckStillLeased(const Step& step) {
  std::bitset<kMaxPages> pages;
  for (const Input& input : step.inputs) {
    for (const engine::PageId page : input.pages) pages.set(static_cast<size_t>(page));
  }
  TANDEM_CHECK(static_cast<int>(pages.count()) <= kv_.pool().used());
}

void HashModel::ComputeOldest() {
  const std::shared_ptr<Step> step = std::move(queue_.front());
  queue_.pop_front();
  CheckStillLeased(*step);
  for (Input& input : step->inputs) {
    if (input.previous_sample >= 0) {
      input.tokens[0] = last_computed_->results.at(input.previous_sample).token;
    }
    for (int group = 0; group < kLayers; ++group) {
      for (int i = 0; i < std::ssize(input.tokens); ++i) {
        Row(input.pages, group, input.start + i) = input.tokens[i];
      }
    }
  }
  for (const Input& input : step->inputs) {
    if (input.sample_positions.empty() && traits_.state_slots == 0) continue;
    ReadHistory(input.pages, input.start + static_cast<int>(input.tokens.size()));
    if (traits_.state_slots > 0) {
      TANDEM_CHECK(input.state_slot >= 0 && input.state_slot < traits_.state_slots);
      Token& sum = memory_[kv_.memory().offset(kLayers) / sizeof(Token) + input.state_slot];
      sum = std::accumulate(input.tokens.begin(), input.tokens.end(), input.start > 0 ? sum : 0);
      history_[0] += sum - std::accumulate(history_.begin(), history_.end(), 0);
    }
    for (const int position : input.sample_positions) {
      const Token token = NextToken(std::span(history_).first(position));
      step->results.push_back({NextAllowed(token, step->masks[step->results.size()])});
    }
  }
  step->computed = true;
  last_computed_ = step;
}

absl::StatusOr<std::unique_ptr<engine::StepHandle>> HashModel::Propose(
    std::span<const engine::DraftRequest> requests) {
  // It may be called once after each step, and only when that step's tokens are known.
  const std::shared_ptr<Step> verified = std::exchange(last_launched_, nullptr);
  TANDEM_CHECK(verified != nullptr && counts_.in_flight == 0);
  auto proposal = std::make_shared<Step>(Step{.computed = true});
  for (const engine::DraftRequest& request : requests) {
    const Input& input = verified->inputs.at(request.sequence);
    const int end = static_cast<int>(request.tokens.size()) - 1;
    TANDEM_CHECK(end > input.start && end <= input.start + std::ssize(input.tokens));
    TANDEM_CHECK(request.drafts >= 0 && request.drafts <= max_drafts_);
    Row(request.block_table, kLayers, end + ExtraPositions(request.drafts) - 1) = 0;
    for (int i = input.start; i < end; ++i)
      Row(request.block_table, kLayers, i) = request.tokens[i + 1];
    if (request.drafts == 0) continue;
    ReadHistory(request.block_table, end);
    history_.push_back(request.tokens.back());
    // A wrong row here would change no answer, but only make drafts worse.
    for (int i = 0; i < end; ++i) {
      TANDEM_CHECK(Row(request.block_table, kLayers, i) == history_[i + 1]);
    }
    const auto mask = request.await_mask ? request.await_mask() : request.sampling.mask;
    for (int i = 0; i < request.drafts; ++i) {
      const Token right = NextAllowed(NextToken(history_), mask.first(i == 0 ? mask.size() : 0));
      proposal->results.push_back({history_.emplace_back(right % 3 == 0 ? 2 : right)});
    }
  }
  return std::make_unique<Handle>(*this, std::move(proposal));
}

}  // namespace tandem::simulation
