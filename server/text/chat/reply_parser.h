// The streaming reasoning parser and tool call parser: splits a model's text into reasoning,
// content and tool calls as it arrives.
#pragma once

#include <array>
#include <set>
#include <string>
#include <string_view>

#include "server/text/chat/reply.h"
#include "server/text/chat/tool_format.h"

namespace tandem::text {

// The part of the reply in which generation starts, given how the prompt ends.
enum class Opening {
  kContent,
  // Before a reply that may begin with <think>.
  kUndecided,
  // Just after <think>.
  kReasoning,
  // Within reasoning that the client has begun.
  kMidReasoning,
};

// The deltas add up to the same reply however the input is split into chunks. If every chunk is
// whole UTF-8, so is every delta. The parser never fails: text that only looks like a call becomes
// content. Work per byte is bounded. Not thread-safe.
class ReplyParser {
 public:
  struct Options {
    Opening opening = Opening::kContent;
    // If null, calls are not parsed and stay in the content.
    const ToolFormat* tools = nullptr;
    // A call's id is this prefix followed by its index, unless the model wrote one.
    std::string id_prefix;
    bool parallel_calls = true;
    // False if the content is JSON, where a marker inside a string is only text.
    bool calls_after_content = true;
  };

  // Passes all text on as content.
  ReplyParser() = default;
  explicit ReplyParser(Options options);

  // Both append to `out` whatever is no longer ambiguous. `cut_off` means that generation was
  // truncated. A call whose name has not arrived is then dropped instead of becoming content.
  void Push(std::string_view text, Reply& out);
  void Finish(bool cut_off, Reply& out);

  bool reasoning() const { return state_ == State::kReasoning; }
  bool in_call() const { return state_ == State::kHeader || state_ == State::kArguments; }
  int calls() const { return calls_; }
  // True after Finish, or after the first call without `parallel_calls`. Further text is ignored.
  bool done() const { return state_ == State::kDone; }

 private:
  enum class State {
    kUndecided,
    kReasoning,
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

  // Returns the markers that are recognized in the current state. Unused entries are empty.
  std::array<std::string_view, 3> Markers() const;
  void OnMarker(std::string_view marker, Reply& out);
  void OnByte(char byte, Reply& out);
  // Takes a bracket, brace or comma between the calls of a JSON list.
  void OnListPunctuation(char byte, Reply& out);
  // Appends to the reasoning or the content, holding back line breaks that may belong to markup.
  void AddProse(char byte, std::string& prose);
  // A call's header is its text before the arguments, which holds the function's name.
  void AddToHeader(char byte, Reply& out);
  void AddToArguments(char byte, Reply& out);
  void EndHeader(std::string_view marker, Reply& out);
  void BeginCall(ToolCall call, Reply& out);
  void EndCall();
  // The pending text is not a call, so it is emitted as content.
  void GiveUpCall(Reply& out);

  Options options_;
  State state_ = State::kContent;
  // Bytes that may begin a marker.
  std::string held_;
  // Text that is still ambiguous: white space before <think>, or markup since the last call.
  std::string pending_;
  // Where the header begins in `pending_`.
  size_t header_ = 0;
  // Between the calls of a JSON list, the punctuation that may come next.
  std::string_view list_expects_;
  // The number of line breaks that are held back at the end of the reasoning or content.
  size_t breaks_ = 0;
  // Whether line breaks are dropped now, as they are just after <think> and </think>.
  bool trim_ = false;
  JsonScanner json_;
  int calls_ = 0;
  std::set<std::string> ids_;
};

}  // namespace tandem::text
