// Splits the text that follows a model's reasoning into content and tool calls as it arrives.
#pragma once

#include <set>
#include <string>
#include <string_view>

#include "server/text/chat/marker_scanner.h"
#include "server/text/chat/reply.h"
#include "server/text/chat/reply_options.h"

namespace tandem::text {

// The deltas add up to the same reply however the input is split into chunks. If every chunk is
// whole UTF-8, so is every delta. The parser never fails: text that only looks like a call becomes
// content. Work per byte is bounded. Not thread-safe.
class CallParser {
 public:
  // Passes all text on as content.
  CallParser() = default;
  explicit CallParser(ReplyOptions options);

  // Both append to `out` whatever is no longer ambiguous. `cut_off` means that generation was
  // truncated. A call whose name has not arrived is then dropped instead of becoming content.
  void Push(std::string_view text, Reply& out);
  void Finish(bool cut_off, Reply& out);

  const ReplyOptions& options() const { return options_; }
  bool in_call() const { return state_ == State::kHeader || state_ == State::kArguments; }
  // Whether the text so far ends within a string of a call's JSON.
  bool in_string() const {
    return json_.in_string && (in_call() || state_ == State::kAfterArguments);
  }
  int calls() const { return calls_; }
  // True after Finish, or after the first call without `parallel_calls`. Further text is ignored.
  bool done() const { return state_ == State::kDone; }

 private:
  enum class State {
    // Only white space has come, which is dropped if a call follows.
    kStart,
    kContent,
    kBetweenCalls,
    kHeader,
    kArguments,
    kAfterArguments,
    kDone
  };

  // Follows a JSON value's strings and brackets. A marker within a string is text.
  struct JsonScanner {
    void Take(char byte);

    int depth = 0;
    bool in_string = false;
    bool escaped = false;
    bool began = false;
  };

  // Returns the markers that are recognized in the current state.
  MarkerScanner::Markers Markers() const;
  void OnMarker(std::string_view marker, Reply& out);
  void OnByte(char byte, Reply& out);
  // Takes a bracket, brace or comma between the calls of a JSON list.
  void OnListPunctuation(char byte, Reply& out);
  // Appends to the content, holding back line breaks that may belong to markup.
  void AddContent(char byte, Reply& out);
  // A call's header is its text before the arguments, which holds the function's name.
  void AddToHeader(char byte, Reply& out);
  void AddToArguments(char byte, Reply& out);
  void EndHeader(std::string_view marker, Reply& out);
  void BeginCall(ToolCall call, Reply& out);
  void EndCall();
  // The pending text is not a call, so it is emitted as content.
  void GiveUpCall(Reply& out);

  ReplyOptions options_;
  State state_ = State::kContent;
  MarkerScanner scanner_;
  // Text that is still ambiguous: white space at the start, or markup since the last call.
  std::string pending_;
  // Where the header begins in `pending_`.
  size_t header_ = 0;
  // Between the calls of a JSON list, the punctuation that may come next.
  std::string_view list_expects_;
  // The number of line breaks that are held back at the end of the content.
  size_t breaks_ = 0;
  JsonScanner json_;
  int calls_ = 0;
  std::set<std::string> ids_;
};

}  // namespace tandem::text
