#include "server/frontend/event_queue.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace tandem::server {
namespace {

// These keep a streamed chunk far below the 4 MiB that gRPC clients accept by default.
constexpr size_t kMaxChunkLogprobs = 64;
constexpr size_t kMaxChunkTextBytes = size_t{16} << 10;

bool IsFullChunk(const ChoiceDelta& delta) {
  return delta.logprobs.size() >= kMaxChunkLogprobs || delta.reply.bytes() >= kMaxChunkTextBytes;
}

void MergeInto(ChoiceDelta& delta, ChoiceDelta next) {
  delta.reply.Append(std::move(next.reply));
  delta.logprobs.insert(delta.logprobs.end(), std::make_move_iterator(next.logprobs.begin()),
                        std::make_move_iterator(next.logprobs.end()));
  delta.finish = next.finish;
}

// Moves all but the last chunk of a scored prompt to `chunks`. The text goes with the first.
void SplitOffChunks(ChoiceDelta& delta, std::deque<ChoiceDelta>& chunks) {
  auto next = std::make_move_iterator(delta.logprobs.begin());
  for (size_t left = delta.logprobs.size(); left > kMaxChunkLogprobs; left -= kMaxChunkLogprobs) {
    chunks.push_back({.choice = delta.choice,
                      .reply = std::exchange(delta.reply, {}),
                      .logprobs = {next, next + kMaxChunkLogprobs},
                      .first = std::exchange(delta.first, false)});
    next += kMaxChunkLogprobs;
  }
  delta.logprobs.erase(delta.logprobs.begin(), next.base());
}

}  // namespace

EventQueue::EventQueue(int choices, bool streaming) : streaming_(streaming), latest_(choices) {
  if (streaming) return;
  for (int choice = 0; choice < choices; ++choice) {
    latest_[choice] = &deltas_.emplace_back(ChoiceDelta{.choice = choice, .first = true});
  }
}

bool EventQueue::Add(ChoiceDelta delta) {
  if (closed_) return false;
  const bool was_empty = deltas_.empty();
  ChoiceDelta*& latest = latest_.at(delta.choice);
  if (streaming_ && delta.logprobs.size() > kMaxChunkLogprobs) {
    SplitOffChunks(delta, deltas_);
    latest = nullptr;
  }
  if (latest == nullptr || (streaming_ && IsFullChunk(*latest))) {
    latest = &deltas_.emplace_back(std::move(delta));
  } else {
    MergeInto(*latest, std::move(delta));
  }
  return was_empty;
}

bool EventQueue::Fail(const absl::Status& error) {
  // In a stream, the text that came before the error is still sent.
  if (!closed_ && !streaming_) deltas_.clear();
  return Close(ResponseError{error});
}

bool EventQueue::Close(Event last) {
  if (std::exchange(closed_, true)) return false;
  last_ = std::move(last);
  return !streaming_ || deltas_.empty();
}

std::optional<Event> EventQueue::Take() {
  if (!streaming_ && !closed_) return std::nullopt;
  if (deltas_.empty()) return std::exchange(last_, std::nullopt);
  ChoiceDelta*& latest = latest_[deltas_.front().choice];
  if (latest == &deltas_.front()) latest = nullptr;
  std::optional<Event> event = std::move(deltas_.front());
  deltas_.pop_front();
  return event;
}

}  // namespace tandem::server
