#include "server/text/encoder.h"

#include <algorithm>
#include <optional>
#include <string>

#include "server/text/unicode.h"

namespace tandem::text {
namespace {

constexpr size_t kNfcChunkBytes = size_t{16} << 10;
// NFC sorts a run of combining marks as a whole, so nothing else would bound its time and memory.
constexpr size_t kMaxCombiningBytes = size_t{1} << 20;

// Allows a control token where the client wrote none of it. A null `source` allows all.
auto OutsideClientText(const MarkedText* source) {
  return [source](std::string_view bytes) {
    if (source == nullptr) return true;
    const size_t begin = bytes.data() - source->str().data();
    return !source->HasClientText(begin, begin + bytes.size());
  };
}

}  // namespace

absl::Status Encoder::Encode(std::string_view text, const MarkedText* source) {
  has_client_text_ = source != nullptr && source->HasClientText();
  AddedTokens::Scanner scanner(parts_.raw_tokens, text, limits_.stop);
  while (true) {
    const AddedTokens::Segment segment = scanner.Next(OutsideClientText(source));
    RETURN_IF_ERROR(Normalize(segment.text, source));
    if (!segment.token) return absl::OkStatus();
    ids_.push_back(*segment.token);
  }
}

absl::Status Encoder::Normalize(std::string_view text, const MarkedText* source) {
  if (!parts_.nfc) return EncodeNormalized(text, OutsideClientText(source));
  if (has_client_text_ && parts_.normalized_tokens.HasControlTokens()) {
    return NormalizeByOrigin(source->Part(text));
  }
  ASSIGN_OR_RETURN(const std::string normalized, ToNfcInChunks(text));
  return EncodeNormalized(normalized, OutsideClientText(nullptr));
}

// NFC moves bytes, so each run of one origin is first normalized alone, to find the template's
// control tokens. What lies between two of those is then normalized as a whole, because a character
// may compose with marks of another origin.
absl::Status Encoder::NormalizeByOrigin(const MarkedText& text) {
  MarkedText runs;
  absl::Status status;
  text.ForEachRun([&](std::string_view run, Origin origin) {
    if (!status.ok()) return;
    const absl::StatusOr<std::string> normalized = ToNfcInChunks(run);
    status = normalized.status();
    if (normalized.ok()) runs.Append(*normalized, origin);
  });
  RETURN_IF_ERROR(status);
  AddedTokens::Scanner scanner(parts_.normalized_tokens, runs.str(), limits_.stop);
  while (true) {
    AddedTokens::Segment segment = scanner.Next(OutsideClientText(&runs));
    const char* begin = segment.text.data();
    // An ordinary token can lie within the white space that the last control token consumed.
    if (segment.token && !segment.control) begin = std::min(begin, segment.match.data());
    while (segment.token && !segment.control) segment = scanner.Next(OutsideClientText(&runs));
    const char* end = std::max(begin, segment.text.data() + segment.text.size());
    ASSIGN_OR_RETURN(const std::string between, ToNfcInChunks({begin, end}));
    RETURN_IF_ERROR(EncodeNormalized(between, [](std::string_view) { return false; }));
    if (!segment.token) return absl::OkStatus();
    ids_.push_back(*segment.token);
  }
}

absl::StatusOr<std::string> Encoder::ToNfcInChunks(std::string_view text) const {
  std::string normalized;
  normalized.reserve(text.size());
  while (!text.empty()) {
    RETURN_IF_ERROR(CheckLimits());
    const size_t end = NextNfcBoundary(text, kNfcChunkBytes, kMaxCombiningBytes);
    if (end == std::string_view::npos) {
      return InvalidArgument("the text has over {} MiB of combining marks in a row",
                             kMaxCombiningBytes >> 20);
    }
    AppendNfc(text.substr(0, end), normalized);
    text.remove_prefix(end);
  }
  return normalized;
}

absl::Status Encoder::EncodeNormalized(std::string_view text,
                                       AddedTokens::AllowsControl allows_control) {
  AddedTokens::Scanner scanner(parts_.normalized_tokens, text, limits_.stop);
  while (true) {
    const AddedTokens::Segment segment = scanner.Next(allows_control);
    RETURN_IF_ERROR(CheckLimits());
    const std::optional<std::string> stand_ins = WithStandIns(segment.text);
    RETURN_IF_ERROR(Split(segment.text, stand_ins ? *stand_ins : segment.text, 0));
    if (!segment.token) return absl::OkStatus();
    ids_.push_back(*segment.token);
  }
}

absl::Status Encoder::Split(std::string_view text, std::string_view stand_ins, size_t stage) {
  if (stage == parts_.splitters.size()) return Merge(text);
  const auto pass_on = [&](size_t begin, size_t end) {
    if (begin == end) return absl::OkStatus();
    return Split(text.substr(begin, end - begin), stand_ins.substr(begin, end - begin), stage + 1);
  };
  const Splitter& splitter = parts_.splitters[stage];
  const std::string_view subject = splitter.UsesCategories() ? stand_ins : text;
  for (size_t at = 0; at < text.size();) {
    ASSIGN_OR_RETURN(const Splitter::Match match, splitter.Next(subject, at, match_scratch_));
    if (splitter.KeepsGaps()) RETURN_IF_ERROR(pass_on(at, match.begin));
    RETURN_IF_ERROR(pass_on(match.begin, match.end));
    at = match.end;
  }
  return absl::OkStatus();
}

absl::Status Encoder::Merge(std::string_view piece) {
  if (piece.empty()) return absl::OkStatus();
  const size_t first = ids_.size();
  parts_.bpe.Encode(piece, bpe_scratch_, ids_, [&] { return WithinLimits(); });
  if (has_client_text_ && !parts_.merged_control_tokens.empty()) SpellControlTokens(first);
  return WithinLimits() ? absl::OkStatus() : CheckLimits();
}

void Encoder::SpellControlTokens(size_t first) {
  const std::vector<Token> merged(ids_.begin() + static_cast<ptrdiff_t>(first), ids_.end());
  ids_.resize(first);
  for (const Token id : merged) {
    const auto control = parts_.merged_control_tokens.find(id);
    if (control == parts_.merged_control_tokens.end()) {
      ids_.push_back(id);
    } else {
      ids_.insert(ids_.end(), control->second.begin(), control->second.end());
    }
  }
}

absl::Status Encoder::CheckLimits() const {
  if (limits_.stop.stop_requested()) return absl::CancelledError("tokenizing was stopped");
  if (ids_.size() <= limits_.max_tokens) return absl::OkStatus();
  return absl::OutOfRangeError(fmt::format("the text has over {} tokens", limits_.max_tokens));
}

}  // namespace tandem::text
