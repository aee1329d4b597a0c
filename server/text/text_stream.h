// The incremental detokenizer: turns one answer's tokens into text as they arrive, and checks for
// stop strings.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/token.h"
#include "server/text/tokenizer.h"

namespace tandem::text {

// Replaces the '<' that begins a kept token's text, to tell that token from others that spell the
// same characters. No UTF-8 text has this byte.
inline constexpr char kTokenFlag = '\xFC';
constexpr char Unflagged(char byte) { return byte == kTokenFlag ? '<' : byte; }

// The pieces it returns are each valid UTF-8. Joined, they equal Tokenizer::Decode of the tokens,
// cut before the stop string that is completed first (the longest, if several end together).
// Work per byte is constant for each stop string, whatever its length. Not thread-safe.
class TextStream {
 public:
  // Stop strings that are empty or not UTF-8 never match.
  explicit TextStream(Tokenizer tokenizer, std::vector<std::string> stops = {},
                      bool skip_special = true);

  // Returns the text that is now safe to send: often the token's own, sometimes none.
  // Once Stopped(), returns nothing more. If `may_stop` is false, a stop string that this token
  // completes is passed on as ordinary text.
  std::string Push(Token token, bool may_stop = true) { return Filter(Decode(token), may_stop); }

  // Ends the answer and returns the text that was held back.
  std::string Flush() { return FilterLast(DecodeRest()); }

  // The two halves of Push and of Flush, for a caller that applies the stop strings to only a part
  // of the text.
  std::string Decode(Token token);
  std::string Filter(std::string text, bool may_stop);
  std::string DecodeRest();
  std::string FilterLast(std::string text);

  // How many of the latest bytes have not been returned, since they are or may begin a stop string,
  // or are part of a character.
  size_t withheld() const { return withheld_ + partial_.size(); }

  // The index of the character in which `next` will begin, counting those of a stop string too.
  int OffsetOf(Token next) const;

  // Decodes these markers even with `skip_special`, and with kTokenFlag for their first byte.
  void Keep(const std::vector<Token>& tokens) {
    kept_.insert(kept_.end(), tokens.begin(), tokens.end());
  }

  const Tokenizer& tokenizer() const { return tokenizer_; }

  // Whether a stop string has appeared.
  bool Stopped() const { return stopped_; }

 private:
  // A Knuth-Morris-Pratt matcher, whose table grows only as far as the text has matched.
  struct Stop {
    std::string text;
    std::vector<uint32_t> borders = {0};  // [i]: the longest proper border of text[0..i].
    uint32_t matched = 0;

    // Returns true if `byte` completes the string.
    bool Advance(char byte);
  };

  bool Skips(Token token) const;

  Tokenizer tokenizer_;
  std::vector<Stop> stops_;
  bool skip_special_;
  std::vector<Token> kept_;
  bool stopped_ = false;
  int characters_ = 0;   // The number of characters decoded before `partial_`.
  std::string partial_;  // The first bytes of a character.
  std::string held_;     // From `sent_` on: text that may begin a stop string.
  size_t sent_ = 0;
  size_t withheld_ = 0;
};

}  // namespace tandem::text
