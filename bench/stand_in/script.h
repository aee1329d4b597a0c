#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "bench/stand_in/connection.h"
#include "server/text/tokenizer.h"

namespace tandem::bench {

// What the stand-in workers say, and when they have said it. A request's seed picks a passage of
// one text, and requests that are open together have different seeds.
class Script {
 public:
  Script(text::Tokenizer tokenizer, std::string_view text, int seeds)
      : tokenizer_(std::move(tokenizer)),
        tokens_(tokenizer_.Encode(text, /*add_special=*/false).value()),
        sent_at_(seeds) {
    std::erase_if(tokens_, [&](Token token) { return tokenizer_.IsSpecial(token); });
  }

  const text::Tokenizer& tokenizer() const { return tokenizer_; }

  // It begins with a whole character, in the text's first half.
  std::span<const Token> Passage(uint64_t seed, int length) const {
    size_t start = seed * 7919 % (tokens_.size() / 2);
    while ((tokenizer_.Bytes(tokens_.at(start))[0] & 0xC0) == 0x80) ++start;
    TANDEM_CHECK(start + length <= tokens_.size());
    return std::span(tokens_).subspan(start, length);
  }

  // For each token of the seed's answer so far.
  std::vector<Clock::time_point>& sent_at(uint64_t seed) { return sent_at_.at(seed); }

 private:
  const text::Tokenizer tokenizer_;
  std::vector<Token> tokens_;
  std::vector<std::vector<Clock::time_point>> sent_at_;
};

}  // namespace tandem::bench
