#include "server/text/chat/reply_parser.h"

#include <absl/strings/ascii.h>

#include <utility>

namespace tandem::text {

void ReplyParser::Draft::Add(std::string_view more) {
  text += more;
  Reply reply;
  parser.Push(more, reply);
  has_prose = has_prose || !reply.content.empty();
}

ReplyParser::ReplyParser(const Options& options)
    : answer_(options),
      state_(options.opening == Opening::kContent ? State::kAnswer
             : options.may_open_reasoning()       ? State::kUndecided
                                                  : State::kReasoning),
      trim_(options.opening == Opening::kReasoning) {}

MarkerScanner::Markers ReplyParser::Markers() const {
  if (state_ == State::kUndecided) return {kThink};
  if (!reasoning() || (draft_ && draft_->parser.in_string())) return {};
  // A model may repeat the <think> that its prompt ends with.
  const std::string_view think = trim_ && !draft_ ? kThink : "";
  const ToolFormat* format = answer_.options().tools;
  if (format == nullptr) return {kEndThink, think};
  return {kEndThink, think, format->Openers()[0], format->Openers()[1]};
}

std::string ReplyParser::TakeReasoning(std::string text, Reply& out) {
  if (state_ == State::kAnswer && !trim_) return text;
  std::string answer;
  for (const char byte : text) {
    if (!scanner_.Hold(byte)) {
      OnByte(byte, out, answer);
      continue;
    }
    while (const auto piece = scanner_.Next(Markers(), answer_.options().token_markers)) {
      piece->marker.empty() ? OnByte(piece->byte, out, answer) : OnMarker(piece->marker, out);
    }
  }
  return answer;
}

std::string ReplyParser::FinishReasoning(bool cut_off, Reply& out) {
  std::string answer;
  for (const char byte : scanner_.TakeHeld()) OnByte(byte, out, answer);
  if (draft_) {
    Reply rest;
    draft_->parser.Finish(cut_off, rest);
    // Text after the calls is content only if the model chose to end there.
    const bool ends_in_draft = state_ == State::kDraft && !cut_off;
    if (draft_->parser.calls() > 0 && (ends_in_draft || !draft_->has_prose)) {
      state_ = State::kAnswer;
      return std::exchange(draft_, std::nullopt)->text;
    }
    RejectDraft(out);
  }
  if (reasoning()) out.reasoning.append(breaks_, '\n');
  BeginAnswer(out, answer);
  return answer;
}

void ReplyParser::OnMarker(std::string_view marker, Reply& out) {
  if (marker == kEndThink && draft_ && draft_->parser.calls() > 0) {
    state_ = State::kAfterDraft;
    return;
  }
  if (marker == kThink || marker == kEndThink) {
    RejectDraft(out);
    state_ = marker == kThink ? State::kReasoning : State::kAnswer;
    space_.clear();
    breaks_ = 0;
    trim_ = true;
    return;
  }
  const std::string flagged = kTokenFlag + std::string(marker.substr(1));
  if (draft_ && draft_->parser.calls() == 0 && marker == answer_.options().tools->calls_begin) {
    RejectDraft(out);
  }
  if (draft_) {
    draft_->Add(flagged);
    if (!draft_->failed()) return;
    draft_->text.resize(draft_->text.size() - flagged.size());
    RejectDraft(out);
  }
  state_ = State::kDraft;
  draft_ = Draft{.parser = CallParser(answer_.options())};
  draft_->Add(flagged);
}

void ReplyParser::OnByte(char byte, Reply& out, std::string& answer) {
  switch (state_) {
    case State::kUndecided:
    case State::kAfterDraft:
      space_ += byte;
      if (!absl::ascii_isspace(byte)) BeginAnswer(out, answer);
      return;
    case State::kReasoning:
      return AddReasoning(byte, out);
    case State::kDraft:
      draft_->Add(std::string_view(&byte, 1));
      if (!draft_->failed()) return;
      state_ = State::kReasoning;
      return RejectDraft(out);
    case State::kAnswer:
      trim_ = trim_ && byte == '\n';
      if (!trim_) answer += byte;
      return;
  }
}

void ReplyParser::AddReasoning(char byte, Reply& out) {
  if (byte == '\n') {
    breaks_ += trim_ ? 0 : 1;
    return;
  }
  trim_ = false;
  out.reasoning.append(std::exchange(breaks_, 0), '\n') += Unflagged(byte);
}

void ReplyParser::RejectDraft(Reply& out) {
  if (!draft_) return;
  for (const char byte : draft_->text) AddReasoning(byte, out);
  draft_.reset();
}

void ReplyParser::BeginAnswer(Reply& out, std::string& answer) {
  RejectDraft(out);
  trim_ = state_ == State::kAfterDraft;
  state_ = State::kAnswer;
  for (const char byte : std::exchange(space_, {})) OnByte(byte, out, answer);
}

}  // namespace tandem::text
