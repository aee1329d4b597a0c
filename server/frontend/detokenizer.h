#pragma once

#include <string>
#include <utility>
#include <vector>

#include "server/api/events.h"
#include "server/text/chat/reply_parser.h"
#include "server/text/text_stream.h"

namespace tandem::server {

// The prompt, for a request that wants it before the answer.
struct Echo {
  std::string text;
  // The length of `text` in code points.
  int characters = 0;
  // TokenLogprobs::text_offset for each token, if the prompt is scored.
  std::vector<int> offsets;
};

struct DetokenizerOptions {
  // A stop string does not count within this many tokens from the start.
  int min_tokens = 0;
  // Stop strings apply only after the reasoning, but one of them is </think> itself.
  bool stop_after_reasoning = false;
  // As a chat needs: the end token and the tokens of a stop string get no logprobs.
  bool logprobs_follow_text = false;
};

// Turns one choice's tokens into reasoning, content and tool calls, incrementally. It ends the
// choice early at a stop string, or after the only tool call that is allowed. Not thread-safe.
class Detokenizer {
 public:
  explicit Detokenizer(text::TextStream text, text::ReplyParser parser = {}, Echo echo = {},
                       DetokenizerOptions options = {})
      : text_(std::move(text)),
        parser_(std::move(parser)),
        echo_(std::move(echo)),
        options_(options) {}

  // Takes the choice's next output, which has no error. Tokens after the one that ends the choice
  // are dropped, and are not counted. It must not be called after it has returned a last delta.
  ChoiceDelta Push(TokenOutput&& output);

  int completion_tokens() const { return completion_tokens_; }
  int reasoning_tokens() const { return reasoning_tokens_; }

 private:
  // `token_finish` says whether the life cycle ended the request with this token, and why.
  FinishReason PushToken(Token token, FinishReason token_finish, text::Reply& reply);
  // `ended` is false if the text was cut off by a limit on its length.
  FinishReason Finish(bool ended, text::Reply& reply);
  // Moves to `delta` the held logprobs of the tokens that have begun to appear in the text.
  void ReleaseLogprobs(ChoiceDelta& delta);

  text::TextStream text_;
  text::ReplyParser parser_;
  Echo echo_;
  DetokenizerOptions options_;
  int completion_tokens_ = 0;
  int reasoning_tokens_ = 0;
  // The latest tokens of the reasoning, while they may yet turn out to be a call.
  int undecided_tokens_ = 0;
  // The latest tokens' logprobs, while their text may be a stop string, and that text's size.
  std::vector<TokenLogprobs> held_logprobs_;
  size_t held_bytes_ = 0;
};

}  // namespace tandem::server
