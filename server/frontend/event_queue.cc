#include "server/frontend/event_queue.h"

#include <algorithm>
#include <utility>

namespace tandem::server {
namespace {

// These keep a streamed chunk far below the 4 MiB that gRPC clients accept by default.
constexpr size_t kMaxChunkLogprobs = PackedLogprobs::kBlockPositions;
constexpr size_t kMaxChunkTextBytes = size_t{16} << 10;

bool IsFullChunk(const ChoiceDelta& delta) {
  return delta.logprobs.size() >= kMaxChunkLogprobs || delta.reply.bytes() >= kMaxChunkTextBytes;
}

size_t BytesOf(const ChoiceDelta& delta) { return delta.reply.bytes() + delta.logprobs.bytes(); }

void MergeInto(ChoiceDelta& delta, ChoiceDelta next) {
  delta.reply.Append(std::move(next.reply));
  delta.logprobs.Append(next.logprobs);
  delta.finish = next.finish;
}

// Moves all but the last chunk of a scored prompt to `chunks`. The text goes with the first.
void SplitOffChunks(ChoiceDelta& delta, std::deque<ChoiceDelta>& chunks) {
  const size_t last = delta.logprobs.blocks() - 1;
  for (size_t block = 0; block < last; ++block) {
    chunks.push_back({.choice = delta.choice,
                      .reply = std::exchange(delta.reply, {}),
                      .logprobs = delta.logprobs.Block(block),
                      .first = std::exchange(delta.first, false)});
  }
  delta.logprobs = delta.logprobs.Block(last);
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
  bytes_ += BytesOf(delta);
  if (streaming_ && delta.logprobs.size() > kMaxChunkLogprobs) {
    SplitOffChunks(delta, deltas_);
    latest = nullptr;
  }
  if (latest == nullptr || (streaming_ && IsFullChunk(*latest))) {
    latest = &deltas_.emplace_back(std::move(delta));
  } else if (delta.first) {
    // An echoed prompt is long, so it is not copied.
    *latest = std::move(delta);
  } else {
    MergeInto(*latest, std::move(delta));
  }
  return streaming_ && was_empty;
}

bool EventQueue::Fail(const absl::Status& error) {
  // In a stream, the text that came before the error is still sent.
  return streaming_ || closed_ ? Close(ResponseError{error}) : Discard(error);
}

bool EventQueue::Discard(const absl::Status& error) {
  if (!streaming_ && taken_) return false;
  if (closed_ && deltas_.empty()) return true;
  deltas_.clear();
  std::ranges::fill(latest_, nullptr);
  bytes_ = 0;
  closed_ = true;
  last_ = ResponseError{error};
  return true;
}

bool EventQueue::Close(Event last) {
  if (std::exchange(closed_, true)) return false;
  last_ = std::move(last);
  return !streaming_ || deltas_.empty();
}

std::optional<Event> EventQueue::Take() {
  if (!streaming_ && !closed_) return std::nullopt;
  taken_ = true;
  if (deltas_.empty()) return std::exchange(last_, std::nullopt);
  if (streaming_) bytes_ -= std::min(bytes_, BytesOf(deltas_.front()));
  ChoiceDelta*& latest = latest_[deltas_.front().choice];
  if (latest == &deltas_.front()) latest = nullptr;
  std::optional<Event> event = std::move(deltas_.front());
  deltas_.pop_front();
  return event;
}

}  // namespace tandem::server
