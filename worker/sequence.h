#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/status.h"
#include "engine/engine.h"
#include "tandem/cluster/worker.pb.h"
#include "worker/grammar/matcher.h"

namespace tandem::worker {

// A request's tokens, which grow with the answer, and the rules for sampling the next one.
struct Sequence {
  // Returns InvalidArgument for whatever could not run on this model, so that no request can fail
  // a step that it shares with others.
  static absl::StatusOr<Sequence> Read(const cluster::Sequence& message, int rank,
                                       const engine::ModelInfo& model);

  int size() const { return static_cast<int>(tokens.size()); }
  // How many tokens may still be added.
  int remaining() const { return max_length - size(); }
  bool IsStop(Token token) const;
  // Meaningful only once this attempt has added a token.
  bool finished() const { return remaining() == 0 || IsStop(tokens.back()); }
  bool wants_logprobs() const { return top_logprobs >= 0; }

  std::span<const Token> prompt() const { return std::span(tokens).first(prompt_length); }
  std::span<const Token> answer() const { return std::span(tokens).subspan(prompt_length); }

  bool has_grammar() const { return matcher != nullptr && matcher->has_grammar(); }
  // False while another thread compiles its grammar or computes its mask. Nothing may be sampled
  // for it until then.
  bool ready() const { return matcher == nullptr || matcher->ready(); }
  // Computes the mask for the next token, unless that is known or is left to the step. An error
  // ends the answer.
  absl::Status UpdateMask();
  // Starts the masks for `position` and for each later position up to size(), on other threads. The
  // tokens from `position` on are drafts. GrammarMatcher::FinishMasks waits for them.
  void BeginMasks(int position);

  // How to sample the token at `position`, which is at most size() + 1. It has the mask if that is
  // known. The result is valid until the sequence changes.
  engine::SampleRequest SampleAt(int position) const;

  std::vector<Token> tokens;
  // The length of the client's prompt.
  int prompt_length = 0;
  // The size at which max_tokens is reached.
  int max_length = 0;
  engine::SamplingParams params;
  std::vector<engine::TokenBias> bias;
  int top_logprobs = -1;
  std::vector<Token> stop_tokens;
  // Null if every token is allowed at every position.
  std::shared_ptr<GrammarMatcher> matcher;
  // Whether its masks are computed while the forward pass runs, and not before it is scheduled.
  bool masks_during_step = false;
};

absl::Status CheckToken(Token token, const engine::ModelInfo& model);

// InvalidArgument if the KV of `tokens` tokens would not fit even into an empty pool.
absl::Status CheckFits(int tokens, const engine::PagePool& pool);

}  // namespace tandem::worker
