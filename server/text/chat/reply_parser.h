// Splits a model's text into reasoning, content and tool calls as it arrives.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/text/chat/call_parser.h"
#include "server/text/chat/marker_scanner.h"
#include "server/text/chat/reply.h"
#include "server/text/chat/reply_options.h"

namespace tandem::text {

// Text goes through two steps, so that the caller can apply stop strings between them:
// TakeReasoning returns the text that is not reasoning, and answer() parses that.
//
// Some models go from their reasoning straight to their calls, with no </think>. Others draft a
// call, go on thinking, and must not have it run. So text from a call in the reasoning onward is
// held back as a draft. It is reasoning if an answer follows </think>, and is the answer otherwise.
//
// The deltas add up to the same reply however the input is split into chunks. If every chunk is
// whole characters, every delta is whole UTF-8. The parser never fails. Not thread-safe.
class ReplyParser {
 public:
  using Options = ReplyOptions;

  // Passes all text on as content.
  ReplyParser() = default;
  explicit ReplyParser(const Options& options);

  // Appends to `out` the reasoning that is no longer ambiguous, and returns the answer's next text.
  std::string TakeReasoning(std::string text, Reply& out);
  // Does the same with all that is held back, at the end of the text. `cut_off` means that
  // generation was truncated.
  std::string FinishReasoning(bool cut_off, Reply& out);

  CallParser& answer() { return answer_; }

  bool reasoning() const { return state_ == State::kReasoning || state_ == State::kDraft; }
  // Whether the latest text is held back, and may yet prove to be a call.
  bool undecided() const { return draft_.has_value() || !scanner_.empty(); }

 private:
  enum class State { kUndecided, kReasoning, kDraft, kAfterDraft, kAnswer };

  struct Draft {
    void Add(std::string_view more);
    // Whether the text has turned out to begin with no call.
    bool failed() const { return parser.calls() == 0 && has_prose; }

    CallParser parser;
    std::string text;
    bool has_prose = false;
  };

  MarkerScanner::Markers Markers() const;
  void OnMarker(std::string_view marker, Reply& out);
  void OnByte(char byte, Reply& out, std::string& answer);
  // Holds back line breaks, which are dropped if a marker follows them.
  void AddReasoning(char byte, Reply& out);
  // Emits the draft as reasoning.
  void RejectDraft(Reply& out);
  void BeginAnswer(Reply& out, std::string& answer);

  CallParser answer_;
  State state_ = State::kAnswer;
  MarkerScanner scanner_;
  // White space before <think>, or after the </think> that follows a draft.
  std::string space_;
  // The number of line breaks that are held back at the end of the reasoning.
  size_t breaks_ = 0;
  // Whether line breaks are dropped now, as they are just after <think> and </think>.
  bool trim_ = false;
  std::optional<Draft> draft_;
};

}  // namespace tandem::text
