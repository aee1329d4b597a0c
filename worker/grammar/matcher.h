#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "base/status.h"
#include "base/token.h"

namespace tandem::worker {

class GrammarManager;
struct GrammarInUse;

// A sequence's token masks, as the step loop sees them. No call takes long: a grammar is compiled,
// and a slow mask is finished, in the background. Meanwhile the matcher is not ready, and only its
// own sequence waits. Destroying it cancels that work. AnswerMasks says what a mask allows. Only
// the step loop calls it. An `answer` only grows from call to call, and has no stop token.
class GrammarMatcher {
 public:
  struct Options {
    int vocab_size = 0;
    int min_tokens = 0;
    std::vector<Token> stop_tokens;
    // Without a grammar, the masks only enforce min_tokens.
    bool has_grammar = false;
  };

  explicit GrammarMatcher(Options options);
  ~GrammarMatcher();

  // The grammar is compiled from the first Advance on. `manager` must outlive the matcher.
  void SetGrammar(GrammarManager& manager, std::string grammar);
  bool has_grammar() const { return options_.has_grammar; }
  // Whether the grammar is compiled, and the last mask that was asked for is known.
  bool ready() const { return !options_.has_grammar || ready_; }
  // InvalidArgument if the grammar did not compile, or the answer cannot or may not go on.
  const absl::Status& status() const { return status_; }

  // Accepts the new tokens of `answer` and computes the mask for the next one on this thread, or
  // starts to. If this leaves the matcher neither ready nor failed, call it again after the inbox
  // has run a task.
  void Advance(std::span<const Token> answer);
  // Only takes note of the work that has finished in the background.
  void Poll();

  // Starts the work of Advance on another thread, followed by the mask after each of the drafts,
  // which are not accepted. The matcher must have a grammar, and be ready.
  void BeginMasks(std::span<const Token> answer, std::span<const Token> drafts);
  // Waits for as much of that work as a step can spare. Returns nothing if the matcher is then not
  // ready. Otherwise it returns how many drafts may be accepted: those before the first one that is
  // forbidden, would end the answer, or has a slow mask.
  std::optional<int> FinishMasks();
  // False if the masks have been too slow for any draft to get one. The matcher must be ready.
  bool takes_drafts() const;

  // The mask for the token that follows the answer's first `length` tokens. Empty if all tokens are
  // allowed, or if it has not been computed. Valid until the next Advance or BeginMasks.
  std::span<const uint32_t> Mask(int length) const;

 private:
  class Progress;

  // Returns false while the grammar is being compiled, or if that has failed.
  bool Start();

  const Options options_;
  // Without a grammar, the only mask, which forbids the stop tokens.
  std::vector<uint32_t> no_stop_mask_;
  GrammarManager* manager_ = nullptr;
  // The grammar's text, until `grammar_` is set.
  std::string text_;
  std::shared_ptr<GrammarInUse> grammar_;
  std::shared_ptr<Progress> progress_;
  std::stop_source stop_;
  absl::Status status_;
  bool ready_ = false;
};

}  // namespace tandem::worker
