// Finds the tokens that are matched as whole strings before BPE, such as <|im_start|>.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <bitset>
#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include "base/token.h"

namespace tandem::text {

struct AddedToken {
  std::string content;
  Token id = 0;
  bool special = false;
  bool normalized = false;   // Is matched after normalization.
  bool single_word = false;  // Does not match next to a word character.
  bool lstrip = false;       // Consumes the white space before it.
  bool rstrip = false;       // Consumes the white space after it.
};

// Whether the token gives a prompt its structure. The `special` flag does not tell, since
// DeepSeek's <｜User｜> and Qwen's <tool_call> lack it. So a name between two punctuation marks or
// symbols counts too. Words, single characters and runs of white space or punctuation do not.
bool IsControlToken(const AddedToken& token);

// The const methods are thread-safe.
class AddedTokens {
 public:
  // Ordinary text, which may be empty, and then the token that ends it.
  struct Segment {
    std::string_view text;
    std::optional<Token> token;
    bool control = false;    // The token is a control token.
    std::string_view match;  // The token's bytes in the text.
  };

  // Says whether a control token may be matched at `bytes`, which points into the text.
  using AllowsControl = absl::FunctionRef<bool(std::string_view bytes)>;

  // Cuts a text into segments that point into it, one at a time. Matches are leftmost, then
  // longest. Once `stop` is requested, it matches nothing more.
  class Scanner {
   public:
    Scanner(const AddedTokens& tokens, std::string_view text, std::stop_token stop = {})
        : tokens_(tokens), text_(text), stop_(std::move(stop)) {}

    // The last segment, and only that one, has no token.
    Segment Next(AllowsControl allows_control);

   private:
    const AddedTokens& tokens_;
    const std::string_view text_;
    const std::stop_token stop_;
    size_t at_ = 0;    // Where the search goes on.
    size_t done_ = 0;  // Where the next segment's text begins.
  };

  void Add(AddedToken token);

  std::optional<Token> Find(std::string_view content) const;

  bool HasControlTokens() const { return has_control_tokens_; }

  // Returns the part of `text` that is its first control token, or an empty view.
  std::string_view FindControlToken(std::string_view text) const;

 private:
  struct Entry {
    AddedToken token;
    bool control = false;
  };

  const Entry* LongestPrefix(std::string_view text, AllowsControl allows_control) const;

  // A trie whose root is node 0.
  absl::flat_hash_map<std::pair<uint32_t, char>, uint32_t> edges_;
  absl::flat_hash_map<uint32_t, Entry> ends_;
  std::bitset<256> first_bytes_;
  bool has_control_tokens_ = false;
};

}  // namespace tandem::text
