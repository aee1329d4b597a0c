// The steps of Tokenizer::Encode: added tokens, normalization, splitting and merging.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/text/marked_text.h"
#include "server/text/tokenizer.h"
#include "server/text/tokenizer_parts.h"

namespace tandem::text {

// Encodes one text, which is valid UTF-8, and appends to `ids`. Its errors are those of
// Tokenizer::Encode.
class Encoder {
 public:
  Encoder(const TokenizerParts& parts, const EncodeLimits& limits, std::vector<Token>& ids)
      : parts_(parts), limits_(limits), ids_(ids) {}

  // If `source` is not null, `text` points into it, and a control token that has any of the
  // client's bytes is plain text.
  absl::Status Encode(std::string_view text, const MarkedText* source);

  // Encode may return early without an error if it is stopped, so the caller ends with this.
  absl::Status CheckLimits() const;

 private:
  // These take text that is free of the added tokens that are matched before normalization.
  absl::Status Normalize(std::string_view text, const MarkedText* source);
  absl::Status NormalizeByOrigin(const MarkedText& text);
  absl::StatusOr<std::string> ToNfcInChunks(std::string_view text) const;
  absl::Status EncodeNormalized(std::string_view text, AddedTokens::AllowsControl allows_control);

  // Passes `text` through the splitters from `stage` on. `stand_ins` has the same offsets.
  absl::Status Split(std::string_view text, std::string_view stand_ins, size_t stage);
  absl::Status Merge(std::string_view piece);
  // Replaces each control token that merging has made, from `ids_[first]` on, by its bytes' tokens.
  void SpellControlTokens(size_t first);

  bool WithinLimits() const {
    return ids_.size() <= limits_.max_tokens && !limits_.stop.stop_requested();
  }

  const TokenizerParts& parts_;
  const EncodeLimits& limits_;
  std::vector<Token>& ids_;
  bool has_client_text_ = false;
  MatchScratch match_scratch_;
  Bpe::Scratch bpe_scratch_;
};

}  // namespace tandem::text
