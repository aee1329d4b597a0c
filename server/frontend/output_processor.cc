#include "server/frontend/output_processor.h"

#include <algorithm>
#include <utility>

#include "server/lifecycle/metrics.h"

namespace tandem::server {

void OutputProcessor::Start(std::vector<Prompt> prompts, bool streaming) {
  const std::lock_guard lock(mutex_);
  for (Prompt& prompt : prompts) {
    for (Detokenizer& detokenizer : prompt.choices) {
      choices_.push_back({std::move(detokenizer), prompts_.size()});
    }
    prompts_.push_back({prompt.tokens, PromptTally(static_cast<int>(prompt.choices.size()))});
  }
  streaming_ = streaming;
  queue_.emplace(static_cast<int>(choices_.size()), streaming);
}

bool OutputProcessor::Discard(const absl::Status& error) {
  std::unique_lock lock(mutex_);
  if (!queue_ || !queue_->Discard(error)) return false;
  discarded_ = error;
  lock.unlock();
  Wake();
  return true;
}

OutputSink::Actions OutputProcessor::Push(int choice, TokenOutput output) {
  const std::lock_guard lock(mutex_);
  Choice& state = choices_.at(choice);
  Actions actions;
  if (const int index = output.index; index != state.next_index) {
    state.early.emplace(index, std::move(output));
    return actions;
  }
  Process(choice, std::move(output), actions);
  while (auto next = state.early.extract(state.next_index)) {
    Process(choice, std::move(next.mapped()), actions);
  }
  UpdateShare();
  return actions;
}

void OutputProcessor::Process(int index, TokenOutput&& output, Actions& actions) {
  Choice& choice = choices_[index];
  ++choice.next_index;
  // After a stop string, more tokens may be on their way, and then the error of the cancellation.
  if (choice.ended) return;
  const Time now = output.time;
  if (!discarded_.ok()) {
    EndChoice(choice, discarded_, now);
    actions.cancel = !output.last();
    return;
  }
  if (!output.error.ok()) {
    error_.Update(output.error);
    EndChoice(choice, output.error, now);
    actions.wake |= queue_->Fail(output.error);
    return;
  }

  const bool tokens_ended = output.last();
  const int cached_tokens = output.cached_tokens;
  const float prefill_seconds = output.prefill_seconds;
  Detokenizer& detokenizer = choice.detokenizer;
  const int tokens_before = detokenizer.completion_tokens();
  const int reasoning_before = detokenizer.reasoning_tokens();
  ChoiceDelta delta = detokenizer.Push(std::move(output));
  delta.choice = index;
  const int tokens = detokenizer.completion_tokens() - tokens_before;
  usage_.completion_tokens += tokens;
  usage_.reasoning_tokens += detokenizer.reasoning_tokens() - reasoning_before;
  if (delta.first) {
    choice.first_token = now;
    CountPrompt(choice, cached_tokens);
    metrics_.CountFirstToken(tokens, now - arrival_, prefill_seconds);
  } else {
    metrics_.CountTokens(tokens, now - choice.last_token);
  }
  choice.last_token = now;

  const bool last = delta.last();
  if (delta.first || last || !delta.reply.empty() || !delta.logprobs.empty()) {
    actions.wake |= queue_->Add(std::move(delta));
  }
  if (!last) return;
  EndChoice(choice, absl::OkStatus(), now);
  actions.cancel = !tokens_ended;
  if (++finished_ == choices_.size()) actions.wake |= queue_->End(usage_);
}

void OutputProcessor::CountPrompt(const Choice& choice, std::optional<int> cached_tokens) {
  PromptState& prompt = prompts_[choice.prompt];
  const std::optional<int> cached = prompt.tally.Report(cached_tokens);
  if (!cached) return;
  usage_.prompt_tokens += prompt.tokens;
  usage_.cached_tokens += *cached;
  metrics_.CountPrompt(prompt.tokens, *cached);
}

void OutputProcessor::EndChoice(Choice& choice, const absl::Status& status, Time now) {
  choice.ended = true;
  metrics_.CountRequest(status, now - arrival_);
  if (!choice.first_token) {
    CountPrompt(choice, std::nullopt);
  } else if (status.ok()) {
    const int later_tokens = std::max(choice.detokenizer.completion_tokens() - 1, 1);
    metrics_.CountIfGood(*choice.first_token - arrival_,
                         (now - *choice.first_token) / later_tokens);
  }
}

void OutputProcessor::Wake() {
  postponed_ = false;
  wake_();
}

std::optional<Event> OutputProcessor::Next() {
  const std::lock_guard lock(mutex_);
  if (!queue_ || (streaming_ && postponed_)) return std::nullopt;
  std::optional<Event> event = queue_->Take();
  UpdateShare();
  return event;
}

void OutputProcessor::UpdateShare() {
  if (share_) share_->Resize(queue_->bytes() + reader_bytes_);
}

void OutputProcessor::CountReaderBytes(size_t bytes) {
  const std::lock_guard lock(mutex_);
  reader_bytes_ += bytes;
  UpdateShare();
}

void OutputProcessor::Close() {
  closed_ = true;
  const std::lock_guard lock(mutex_);
  if (queue_) queue_->Discard(absl::CancelledError());
  share_.reset();
}

Usage OutputProcessor::usage() const {
  const std::lock_guard lock(mutex_);
  return usage_;
}

int OutputProcessor::prompt_tokens() const {
  const std::lock_guard lock(mutex_);
  int tokens = 0;
  for (const PromptState& prompt : prompts_) tokens += prompt.tokens;
  return tokens;
}

absl::Status OutputProcessor::error() const {
  const std::lock_guard lock(mutex_);
  return error_;
}

}  // namespace tandem::server
