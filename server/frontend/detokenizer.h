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

// Turns one choice's tokens into reasoning, content and tool calls, incrementally. It ends the
// choice early at a stop string, or after the only tool call that is allowed. Not thread-safe.
class Detokenizer {
 public:
  // A stop string does not count within the first `min_tokens` tokens.
  explicit Detokenizer(text::TextStream text, text::ReplyParser parser = {}, Echo echo = {},
                       int min_tokens = 0)
      : text_(std::move(text)),
        parser_(std::move(parser)),
        echo_(std::move(echo)),
        min_tokens_(min_tokens) {}

  // Takes the choice's next output, which has no error. Tokens after the one that ends the choice
  // are dropped, and are not counted. It must not be called after it has returned a last delta.
  ChoiceDelta Push(TokenOutput&& output);

  int completion_tokens() const { return completion_tokens_; }
  int reasoning_tokens() const { return reasoning_tokens_; }

 private:
  // `token_finish` says whether the life cycle ended the request with this token, and why.
  FinishReason PushToken(Token token, FinishReason token_finish, text::Reply& reply);

  text::TextStream text_;
  text::ReplyParser parser_;
  Echo echo_;
  int min_tokens_;
  int completion_tokens_ = 0;
  int reasoning_tokens_ = 0;
};

}  // namespace tandem::server
