#include "server/text/chat/call_parser.h"

#include <absl/strings/ascii.h>

#include <utility>

#include "server/text/chat/call_header.h"

namespace tandem::text {
namespace {

constexpr size_t kMaxHeaderBytes = kMaxToolNameBytes + 128;

}  // namespace

void CallParser::JsonScanner::Take(char byte) {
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

CallParser::CallParser(ReplyOptions options)
    : options_(std::move(options)),
      state_(options_.tools != nullptr && options_.may_open_reasoning() ? State::kStart
                                                                        : State::kContent) {}

MarkerScanner::Markers CallParser::Markers() const {
  const ToolFormat* format = options_.tools;
  if (format == nullptr) return {};
  if (format->IsJsonList()) {
    // Within a call, only the JSON's own brackets matter.
    if (in_call() || state_ == State::kAfterArguments || done()) return {};
    return {format->list_markers[0], format->list_markers[1]};
  }
  switch (state_) {
    case State::kStart:
    case State::kContent:
      return {format->calls_begin, format->call_begin};
    case State::kBetweenCalls:
      return {format->calls_begin, format->call_begin, format->calls_end};
    case State::kDone:
      return {};
    default:
      if (json_.in_string) return {};
      return {format->call_end, format->call_begin, format->calls_end};
  }
}

void CallParser::Push(std::string_view text, Reply& out) {
  for (const char byte : text) {
    if (!scanner_.Hold(byte)) {
      OnByte(byte, out);
      continue;
    }
    while (const auto piece = scanner_.Next(Markers(), options_.token_markers)) {
      piece->marker.empty() ? OnByte(Unflagged(piece->byte), out) : OnMarker(piece->marker, out);
    }
  }
}

void CallParser::Finish(bool cut_off, Reply& out) {
  for (const char byte : scanner_.TakeHeld()) {
    if (state_ != State::kBetweenCalls || !cut_off) OnByte(Unflagged(byte), out);
  }
  if (state_ == State::kHeader && !cut_off) EndHeader("", out);
  if (state_ == State::kStart || (state_ == State::kBetweenCalls && calls_ == 0 && !cut_off)) {
    GiveUpCall(out);
  }
  if (state_ == State::kContent) out.content.append(breaks_, '\n');
  state_ = State::kDone;
}

void CallParser::OnMarker(std::string_view marker, Reply& out) {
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

void CallParser::OnByte(char byte, Reply& out) {
  switch (state_) {
    case State::kStart:
    case State::kBetweenCalls:
      if (list_expects_.find(byte) != std::string_view::npos) return OnListPunctuation(byte, out);
      pending_ += byte;
      if (!absl::ascii_isspace(byte)) GiveUpCall(out);
      return;
    case State::kContent:
      return AddContent(byte, out);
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

void CallParser::OnListPunctuation(char byte, Reply& out) {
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

void CallParser::AddContent(char byte, Reply& out) {
  // Qwen's format has a line break before a call.
  if (byte == '\n' && options_.tools != nullptr && options_.tools->syntax == ToolSyntax::kQwen) {
    ++breaks_;
    return;
  }
  if (!options_.calls_after_content) options_.tools = nullptr;
  out.content.append(std::exchange(breaks_, 0), '\n') += byte;
}

void CallParser::AddToHeader(char byte, Reply& out) {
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

void CallParser::AddToArguments(char byte, Reply& out) {
  if (out.calls.empty() || out.calls.back().index != calls_ - 1) out.calls.push_back({calls_ - 1});
  out.calls.back().arguments += byte;
  json_.Take(byte);
  if (json_.depth == 0) state_ = State::kAfterArguments;
}

void CallParser::EndHeader(std::string_view marker, Reply& out) {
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

void CallParser::BeginCall(ToolCall call, Reply& out) {
  if (options_.tools->syntax == ToolSyntax::kKimi && options_.tool_names != nullptr) {
    CorrectKimiName(*options_.tool_names, call);
  }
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

void CallParser::EndCall() {
  state_ = options_.parallel_calls ? State::kBetweenCalls : State::kDone;
  if (options_.tools->IsJsonList()) list_expects_ = ",]";
}

void CallParser::GiveUpCall(Reply& out) {
  state_ = State::kContent;
  for (const char byte : std::exchange(pending_, {})) AddContent(byte, out);
}

}  // namespace tandem::text
