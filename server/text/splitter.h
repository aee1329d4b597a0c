// One pre-tokenizer stage: cuts text into the pieces that BPE merges within.
#pragma once

#include <memory>
#include <string_view>

#include "base/status.h"

struct pcre2_real_code_8;
struct pcre2_real_match_data_8;
struct pcre2_real_match_context_8;

namespace tandem::text {

// Buffers for regex matching. One thread at a time may use it, with any splitters.
class MatchScratch {
 public:
  MatchScratch();
  ~MatchScratch();
  MatchScratch(const MatchScratch&) = delete;
  MatchScratch& operator=(const MatchScratch&) = delete;

 private:
  friend class Splitter;
  pcre2_real_match_data_8* data_;
  pcre2_real_match_context_8* context_;
};

// Immutable and thread-safe.
class Splitter {
 public:
  struct Match {
    size_t begin, end;
  };

  // `pattern` is in Oniguruma's syntax, as in tokenizer.json. What PCRE2 would read differently is
  // translated or refused. With `keep_gaps`, the text between matches also becomes pieces.
  static absl::StatusOr<Splitter> Compile(std::string_view pattern, bool keep_gaps = true);

  // The first match at or after `from`; an empty one at the end of `text` if there is none.
  absl::StatusOr<Match> Next(std::string_view text, size_t from, MatchScratch& scratch) const;

  bool KeepsGaps() const { return keep_gaps_; }

  // Whether the pattern asks for Unicode categories, and so should see WithStandIns(text).
  bool UsesCategories() const { return uses_categories_; }

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
  bool keep_gaps_ = true;
  bool uses_categories_ = false;
};

}  // namespace tandem::text
