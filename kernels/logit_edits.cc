#include "kernels/logit_edits.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <vector>

namespace tandem::kernels {
namespace {

constexpr size_t kMaskWordBits = 32;

bool InRow(Token token, std::span<const float> logits) {
  return token >= 0 && token < std::ssize(logits);
}

// Calls visit(token) for each token whose count is not zero. Most are zero, so it tests blocks.
void ForEachCounted(const int32_t* counts, int vocab_size, auto visit) {
  constexpr int kBlock = 32;
  for (int first = 0; first < vocab_size; first += kBlock) {
    if (first + kBlock <= vocab_size) {
      int32_t any = 0;
      for (int i = 0; i < kBlock; ++i) any |= counts[first + i];
      if (any == 0) continue;
    }
    for (Token token = first; token < std::min(first + kBlock, vocab_size); ++token) {
      if (counts[token] != 0) visit(token);
    }
  }
}

void Penalize(const SampleRequest& request, std::span<float> logits) {
  const auto vocab_size = static_cast<int>(logits.size());
  const std::span<const Token> last(request.last_token, request.last_token != nullptr ? 1 : 0);
  // The counts of the tokens that `request.counts` lacks. Between calls all are 0.
  thread_local std::vector<int32_t> scratch;
  scratch.resize(std::max(scratch.size(), logits.size()));
  int32_t* const recent = scratch.data();
  AddToCounts({recent, false, request.history, request.prompt_length}, vocab_size);
  AddToCounts({recent, false, last, 0}, vocab_size);

  const SamplingParams& params = request.params;
  const auto penalize = [&](Token token, int generated) {
    float& logit = logits[token];
    logit = logit < 0 ? logit * params.repetition_penalty : logit / params.repetition_penalty;
    if (generated > 0) {
      logit -= params.presence_penalty + params.frequency_penalty * static_cast<float>(generated);
    }
    recent[token] = 0;
  };
  if (const int32_t* counts = request.counts) {
    ForEachCounted(counts, vocab_size, [&](Token token) {
      penalize(token, counts[token] / kTokenGenerated + recent[token] / kTokenGenerated);
    });
  }
  for (const std::span<const Token> tokens : {request.history, last}) {
    for (const Token token : tokens) {
      if (!InRow(token, logits) || recent[token] == 0) continue;
      penalize(token, recent[token] / kTokenGenerated);
    }
  }
}

void ApplyMask(std::span<const uint32_t> mask, std::span<float> logits) {
  constexpr float kForbidden = -std::numeric_limits<float>::infinity();
  for (size_t first = 0, word = 0; first < logits.size(); first += kMaskWordBits, ++word) {
    const auto part = logits.subspan(first, std::min(kMaskWordBits, logits.size() - first));
    uint32_t forbidden = word < mask.size() ? ~mask[word] : ~0U;
    if (part.size() < kMaskWordBits) {
      forbidden &= (1U << part.size()) - 1;
    } else if (forbidden == ~0U) {
      std::fill_n(part.data(), kMaskWordBits, kForbidden);
      continue;
    }
    for (; forbidden != 0; forbidden &= forbidden - 1) {
      part[std::countr_zero(forbidden)] = kForbidden;
    }
  }
}

}  // namespace

void AddToCounts(const CountUpdate& update, int vocab_size) {
  if (update.clear) std::fill_n(update.counts, vocab_size, 0);
  for (int i = 0; i < std::ssize(update.tokens); ++i) {
    const Token token = update.tokens[i];
    if (token < 0 || token >= vocab_size) continue;
    int32_t& count = update.counts[token];
    count = (count | kTokenSeen) + (i >= update.prompt_length ? kTokenGenerated : 0);
  }
}

bool EditsLogits(const SampleRequest& request) {
  return !request.bias.empty() || !request.mask.empty() || request.params.penalizes();
}

void EditLogits(const SampleRequest& request, std::span<float> logits) {
  for (const auto [token, bias] : request.bias) {
    if (InRow(token, logits)) logits[token] += bias;
  }
  if (request.params.penalizes()) Penalize(request, logits);
  if (!request.mask.empty()) ApplyMask(request.mask, logits);
}

Token FirstAllowed(std::span<const uint32_t> mask, size_t vocab_size) {
  const auto word = std::ranges::find_if(mask, [](uint32_t bits) { return bits != 0; });
  if (word == mask.end()) return 0;
  const size_t token = (word - mask.begin()) * kMaskWordBits + std::countr_zero(*word);
  return token < vocab_size ? static_cast<Token>(token) : 0;
}

}  // namespace tandem::kernels
