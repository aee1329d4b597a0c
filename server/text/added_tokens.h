// Finds the tokens that are matched as whole strings before BPE, such as <|im_start|>.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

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

// The const methods are thread-safe.
class AddedTokens {
 public:
  // Ordinary text, which may be empty, and then the token that ends it.
  struct Segment {
    std::string_view text;
    std::optional<Token> token;
  };

  void Add(AddedToken token);

  // Matches are leftmost, then longest. The segments point into `text`.
  std::vector<Segment> Split(std::string_view text) const;

  std::optional<Token> Find(std::string_view content) const;

 private:
  const AddedToken* LongestPrefix(std::string_view text) const;

  // A trie whose root is node 0.
  absl::flat_hash_map<std::pair<uint32_t, char>, uint32_t> edges_;
  absl::flat_hash_map<uint32_t, AddedToken> ends_;
  std::bitset<256> first_bytes_;
};

}  // namespace tandem::text
