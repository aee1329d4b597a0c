// Text to token ids and back, for byte-level BPE vocabularies.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "base/token.h"
#include "server/text/marked_text.h"

namespace tandem::text {

struct TokenizerParts;

struct EncodeLimits {
  size_t max_tokens = SIZE_MAX;
  std::stop_token stop;
};

// Immutable, so any number of threads may use one. Copies are cheap and share their tables.
class Tokenizer {
 public:
  // Reads tokenizer.json (or tiktoken.model) and tokenizer_config.json from a checkpoint folder.
  // A part of the format that is not supported is refused by name.
  static absl::StatusOr<Tokenizer> Load(const std::filesystem::path& folder);

  // Added tokens in `text`, special ones too, become their ids. `add_special` adds what the
  // checkpoint asks for around a raw prompt, such as BOS; a rendered chat needs none.
  // InvalidArgument if `text` is not UTF-8, or has over 1 MiB of combining marks in a row to
  // normalize. Ends early with OutOfRange or Cancelled at its `limits`. Time and memory are linear
  // in the text.
  absl::StatusOr<std::vector<Token>> Encode(std::string_view text, bool add_special,
                                            const EncodeLimits& limits = {}) const;

  // The same, but a control token (see added_tokens.h) is encoded as plain text if the client wrote
  // any byte of it.
  absl::StatusOr<std::vector<Token>> Encode(const MarkedText& text, bool add_special,
                                            const EncodeLimits& limits = {}) const;

  // Returns a part of `text` that is a control token, or an empty view if there is none.
  std::string_view FindControlToken(std::string_view text) const;

  // For each of the `ids` that Encode returned, gives the index of the character of `text` in which
  // the token begins. Tokens added by `add_special` map to the start or the end of the text.
  std::vector<int> Offsets(std::string_view text, bool add_special,
                           std::span<const Token> ids) const;

  // Always returns valid UTF-8: invalid bytes become U+FFFD. Ids with no token are skipped.
  std::string Decode(std::span<const Token> ids, bool skip_special = false) const;

  // A token's raw bytes, which may end inside a character. Empty for any id with no token.
  std::string_view Bytes(Token id) const;

  bool IsSpecial(Token id) const;

  // The token whose bytes are exactly `bytes`, such as "</think>".
  std::optional<Token> Find(std::string_view bytes) const;

  // The largest id plus one. A model may have more logits than this.
  int Size() const;

  // The eos_token of tokenizer_config.json.
  std::optional<Token> Eos() const;

  // No token is longer, so text of n bytes takes about n / MaxTokenBytes() tokens or more. (NFC
  // can shrink text to a third, and a few tokenizers drop control bytes, or spaces next to added
  // tokens.)
  size_t MaxTokenBytes() const;

 private:
  explicit Tokenizer(std::shared_ptr<const TokenizerParts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const TokenizerParts> parts_;
};

}  // namespace tandem::text
