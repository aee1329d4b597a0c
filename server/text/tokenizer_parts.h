// The tables behind a Tokenizer, and the readers that fill them from each file format.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "server/text/added_tokens.h"
#include "server/text/bpe.h"
#include "server/text/splitter.h"
#include "server/text/tokenizer_config.h"

namespace tandem::text {

struct TokenizerParts {
  struct Entry {
    std::string bytes;
    bool special = false;
  };

  // Records what `id` decodes to. Refuses ids too large for any real vocabulary.
  absl::Status Define(Token id, Entry entry);

  // The steps of encoding, in order.
  AddedTokens raw_tokens;
  bool nfc = false;
  AddedTokens normalized_tokens;
  std::vector<Splitter> splitters;
  Bpe bpe;
  std::vector<Token> prefix, suffix;  // Added around a raw prompt, such as BOS.

  std::vector<Entry> entries;  // Indexed by token id.
  // The added tokens of tokenizer.json. One such as "÷" matches other bytes than it decodes to.
  std::map<Token, AddedToken> added;
  // The control tokens that BPE can make from plain text, each with the tokens of its bytes.
  std::map<Token, std::vector<Token>> merged_control_tokens;
  size_t max_token_bytes = 1;
  std::optional<Token> eos;
};

absl::Status ReadTokenizerJson(const std::filesystem::path& path, const TokenizerConfig& config,
                               TokenizerParts& parts);

// Reads Kimi-K2's format: on each line, a token in base64 and its rank.
absl::Status ReadTiktokenModel(const std::filesystem::path& path, const TokenizerConfig& config,
                               TokenizerParts& parts);

}  // namespace tandem::text
