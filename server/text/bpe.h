// Byte-pair encoding of one piece of text.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/token.h"

namespace tandem::text {

// One thread adds the tokens and merges and calls Finish. After that, the const methods are
// thread-safe.
class Bpe {
 public:
  // Buffers that one thread reuses from piece to piece.
  class Scratch {
    friend class Bpe;
    struct Symbol {
      Token id;  // Negative once merged into the symbol before it.
      int32_t previous, next;
      int32_t rank;  // The rank of the merge with the next symbol; negative if there is none.
      Token merged;
    };
    std::vector<Symbol> symbols_;
    std::vector<uint64_t> heap_;  // rank << 32 | position
  };

  Bpe() { byte_tokens_.fill(-1); }

  void AddToken(const std::string& bytes, Token id);

  // Lower ranks merge first.
  void AddMerge(Token left, Token right, Token merged, int32_t rank);

  // With `ignore_merges`, a piece that is in the vocabulary is one token whatever the merges say.
  void Finish(bool ignore_merges);

  std::optional<Token> Find(std::string_view bytes) const;

  // Appends the piece's tokens. Bytes that have no token are dropped. The piece must be under 2
  // GiB. A long piece is merged in windows of a few KiB, so time is linear and the scratch stays
  // small. If `go_on` returns false between two windows, the rest of the piece is left out.
  void Encode(std::string_view piece, Scratch& scratch, std::vector<Token>& out,
              absl::FunctionRef<bool()> go_on) const;

 private:
  struct Entry {
    Token id;
    bool whole;  // A piece with these bytes encodes to just this token.
  };
  struct Merge {
    int32_t rank;
    Token merged;
  };

  // Afterwards, the scratch's symbols link the tokens' first bytes.
  void ApplyMerges(std::string_view piece, Scratch& scratch, std::vector<Token>& out) const;

  // Every byte of `piece` must have a token.
  void MergeInWindows(std::string_view piece, Scratch& scratch, std::vector<Token>& out,
                      absl::FunctionRef<bool()> go_on) const;

  absl::flat_hash_map<std::string, Entry> tokens_;
  absl::flat_hash_map<std::pair<Token, Token>, Merge> merges_;
  std::array<Token, 256> byte_tokens_;
};

}  // namespace tandem::text
