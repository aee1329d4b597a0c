#include "server/text/chat/reply_parser.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <utility>

#include "server/text/chat/call_header.h"

namespace tandem::text {
namespace {

constexpr size_t kMaxHeaderBytes = kMaxToolNameBytes + 128;

}  // namespace

void ReplyParser::JsonScanner::Take(char byte) {
  began = true;
  if (in_string) {
    in_string = escaped || byte != '"';
    escaped = !escaped && byte == '\\';
    return;
  }
  in_string = byte == '"';
  if (byte == '{' || byte == '[') ++depth;
  if (byte == '}' || byte == ']') --depth;
}

ReplyParser::ReplyParser(Options options)
    : options_(std::move(options)),
      state_(options_.opening == Opening::kContent     ? State::kContent
             : options_.opening == Opening::kUndecided ? State::kUndecided
                                                       : State::kReasoning),
      trim_(options_.opening == Opening::kReasoning) {}

std::array<std::string_view, 3> ReplyParser::Markers() const {
  // A model may repeat the <think> that its prompt ends with.
  if (state_ == State::kReasoning) return {kEndThink, trim_ ? kThink : ""};
  const std::string_view think = state_ == State::kUndecided ? kThink : "";
  const ToolFormat* format = options_.tools;
  if (format == nullptr) return {think};
  if (format->IsJsonList()) {
    // Within a call, only the JSON's own brackets matter.
    if (in_call() || state_ == State::kAfterArguments || done()) return {};
    return {format->list_markers[0], format->list_markers[1], think};
  }
  switch (state_) {
    case State::kUndecided:
    case State::kContent:
      return {format->calls_begin, format->call_begin, think};
    case State::kBetweenCalls:
      return {format->calls_begin, format->call_begin, format->calls_end};
    case State::kDone:
      return {};
    default:
      if (json_.in_string) return {};
      return {format->call_end, format->call_begin, format->calls_end};
  }
}

void ReplyParser::Push(std::string_view text, Reply& out) {
  for (const char byte : text) {
    held_ += byte;
    while (!held_.empty()) {
      const auto markers = Markers();
      const auto* const found = std::ranges::find_if(markers, [&](std::string_view marker) {
        return !marker.empty() && (marker.starts_with(held_) || held_.starts_with(marker));
      });
      if (found == markers.end()) {
        OnByte(held_.front(), out);
        held_.erase(0, 1);
      } else if (held_.size() >= found->size()) {
        held_.erase(0, found->size());
        OnMarker(*found, out);
      } else {
        break;
      }
    }
  }
}

void ReplyParser::Finish(bool cut_off, Reply& out) {
  for (const char byte : std::exchange(held_, {})) {
    if (state_ != State::kBetweenCalls || !cut_off) OnByte(byte, out);
  }
  if (state_ == State::kHeader && !cut_off) EndHeader("", out);
  if (state_ == State::kUndecided || (state_ == State::kBetweenCalls && calls_ == 0 && !cut_off)) {
    GiveUpCall(out);
  }
  if (state_ == State::kReasoning) out.reasoning.append(breaks_, '\n');
  if (state_ == State::kContent) out.content.append(breaks_, '\n');
  state_ = State::kDone;
}

void ReplyParser::OnMarker(std::string_view marker, Reply& out) {
  if (marker == kThink || marker == kEndThink) {
    state_ = marker == kThink ? State::kReasoning : State::kContent;
    pending_.clear();
    breaks_ = 0;
    trim_ = true;
    return;
  }
  const ToolFormat& format = *options_.tools;
  if (format.IsJsonList()) {
    state_ = State::kBetweenCalls;
    pending_ += marker;
    list_expects_ = "[{";
    return;
  }
  if (state_ == State::kHeader) {
    EndHeader(marker == format.call_begin ? "" : marker, out);
    if (marker != format.call_begin && state_ == State::kContent) return;
  } else if (state_ == State::kArguments || state_ == State::kAfterArguments) {
    EndCall();
  }
  if (done()) return;
  state_ = marker == format.call_begin ? State::kHeader : State::kBetweenCalls;
  if (marker != format.call_begin && marker != format.calls_begin) return;
  pending_ += marker;
  header_ = pending_.size();
  json_ = {};
}

void ReplyParser::OnByte(char byte, Reply& out) {
  switch (state_) {
    case State::kUndecided:
    case State::kBetweenCalls:
      if (list_expects_.find(byte) != std::string_view::npos) return OnListPunctuation(byte, out);
      pending_ += byte;
      if (!absl::ascii_isspace(byte)) GiveUpCall(out);
      return;
    case State::kReasoning:
      return AddProse(byte, out.reasoning);
    case State::kContent:
      return AddProse(byte, out.content);
    case State::kHeader:
      return AddToHeader(byte, out);
    case State::kArguments:
      return AddToArguments(byte, out);
    case State::kAfterArguments:
      // In a list, a call ends at the brace that closes the object around its arguments.
      if (!options_.tools->IsJsonList()) return;
      json_.Take(byte);
      if (json_.depth < 0) EndCall();
      return;
    case State::kDone:
      return;
  }
}

void ReplyParser::OnListPunctuation(char byte, Reply& out) {
  if (byte == '{') {
    state_ = State::kHeader;
    header_ = pending_.size();
    json_ = {};
    return AddToHeader(byte, out);
  }
  if (byte == ']') {
    pending_.clear();
    list_expects_ = "";
    return;
  }
  pending_ += byte;
  list_expects_ = byte == '[' ? "{" : "{]";
}

void ReplyParser::AddProse(char byte, std::string& prose) {
  // Qwen's format has a line break before a call.
  const bool before_markup = state_ == State::kReasoning ||
                             (options_.tools && options_.tools->syntax == ToolSyntax::kQwen);
  if (byte == '\n' && (trim_ || before_markup)) {
    breaks_ += trim_ ? 0 : 1;
    return;
  }
  trim_ = false;
  if (state_ == State::kContent && !options_.calls_after_content) options_.tools = nullptr;
  prose.append(std::exchange(breaks_, 0), '\n') += byte;
}

void ReplyParser::AddToHeader(char byte, Reply& out) {
  const ToolFormat& format = *options_.tools;
  const bool in_object = format.CallsAreObjects();
  const std::string_view header = std::string_view(pending_).substr(header_);
  const bool is_short = header.size() <= kMaxHeaderBytes;
  if (byte == '{' && is_short) {
    if (std::optional<ToolCall> call = ReadCallHeader(format, header)) {
      BeginCall(*std::move(call), out);
      return AddToArguments(byte, out);
    }
  }
  pending_ += byte;
  if (in_object && !absl::ascii_isspace(byte)) json_.Take(byte);
  if (format.IsJsonList() && json_.depth == 0) return EndHeader("", out);
  // An object may still turn out to be a call whose keys are in another order.
  const bool hopeless =
      in_object ? json_.began && json_.depth == 0 && byte != '}' && !absl::ascii_isspace(byte)
                : !is_short;
  if (hopeless) GiveUpCall(out);
}

void ReplyParser::AddToArguments(char byte, Reply& out) {
  if (out.calls.empty() || out.calls.back().index != calls_ - 1) out.calls.push_back({calls_ - 1});
  out.calls.back().arguments += byte;
  json_.Take(byte);
  if (json_.depth == 0) state_ = State::kAfterArguments;
}

void ReplyParser::EndHeader(std::string_view marker, Reply& out) {
  const ToolFormat& format = *options_.tools;
  std::string_view header = std::string_view(pending_).substr(header_);
  std::optional<ToolCall> call;
  if (format.CallsAreObjects()) {
    call = ReadCallObject(header);
  } else {
    // The call has no arguments.
    if (header.ends_with(format.after_arguments)) {
      header.remove_suffix(format.after_arguments.size());
    }
    call = ReadCallHeader(format, header);
    if (call) call->arguments = "{}";
  }
  if (!call) {
    pending_ += marker;
    return GiveUpCall(out);
  }
  BeginCall(*std::move(call), out);
  EndCall();
}

void ReplyParser::BeginCall(ToolCall call, Reply& out) {
  call.index = calls_++;
  if (call.id.empty() || !ids_.insert(call.id).second) {
    call.id = options_.id_prefix + std::to_string(call.index);
  }
  out.calls.push_back(std::move(call));
  state_ = State::kArguments;
  pending_.clear();
  breaks_ = 0;
  json_ = {};
}

void ReplyParser::EndCall() {
  state_ = options_.parallel_calls ? State::kBetweenCalls : State::kDone;
  if (options_.tools->IsJsonList()) list_expects_ = ",]";
}

void ReplyParser::GiveUpCall(Reply& out) {
  state_ = State::kContent;
  for (const char byte : std::exchange(pending_, {})) AddProse(byte, out.content);
}

}  // namespace tandem::text
