#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "server/frontend/detokenizer.h"
#include "server/frontend/event_queue.h"
#include "server/frontend/prompt_tally.h"
#include "server/frontend/reply_budget.h"
#include "server/lifecycle/output_sink.h"

namespace tandem::server {

class Metrics;

// Turns the token outputs of one call into its events. It detokenizes them, and counts usage and
// the requests' metrics, so that both leave out any token that came after a stop string.
// Thread-safe, with a lock of its own.
class OutputProcessor final : public OutputSink {
 public:
  // One prompt's choices.
  struct Prompt {
    int tokens = 0;
    std::vector<Detokenizer> choices;
  };

  // `wake` tells the reader to call Next until it returns nothing. It runs on any thread, with no
  // lock held, and may run after the reader has gone. The events that wait are counted in `share`.
  OutputProcessor(Metrics& metrics, Time arrival, std::function<void()> wake,
                  std::unique_ptr<ReplyBudget::Share> share = nullptr)
      : metrics_(metrics), arrival_(arrival), wake_(std::move(wake)), share_(std::move(share)) {}

  // Comes before any Push. The choices are numbered through all prompts.
  void Start(std::vector<Prompt> prompts, bool streaming);
  // Frees the events that wait, ends the response with `error`, and cancels each choice at its next
  // token. Returns false if the reader has begun to take an unstreamed response.
  bool Discard(const absl::Status& error);

  Actions Push(int choice, TokenOutput output) override;
  void Postpone() override { postponed_ = true; }
  void Wake() override;
  bool closed() const override { return closed_; }

  // For the reader.
  std::optional<Event> Next();
  // Counts memory in which the reader keeps the response, until Close.
  void CountReaderBytes(size_t bytes);
  // The reader has gone, so the events that wait are freed.
  void Close();

  // So far. A prompt counts only once its choices have had their first tokens.
  Usage usage() const;
  // The size of all prompts, whether or not they have been computed.
  int prompt_tokens() const;
  // The first error of any choice, or OK.
  absl::Status error() const;

 private:
  struct PromptState {
    int tokens;
    PromptTally tally;
  };
  struct Choice {
    Detokenizer detokenizer;
    // An index into `prompts_`.
    size_t prompt = 0;
    int next_index = 0;
    // Outputs that have overtaken an earlier one, by index.
    std::map<int, TokenOutput> early;
    std::optional<Time> first_token;
    Time last_token;
    bool ended = false;
  };

  // These need the lock.
  void Process(int index, TokenOutput&& output, Actions& actions);
  void CountPrompt(const Choice& choice, std::optional<int> cached_tokens);
  void EndChoice(Choice& choice, const absl::Status& status, Time now);
  void UpdateShare();

  Metrics& metrics_;
  const Time arrival_;
  const std::function<void()> wake_;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> postponed_ = false;

  mutable std::mutex mutex_;
  std::vector<PromptState> prompts_;
  std::vector<Choice> choices_;
  size_t finished_ = 0;
  bool streaming_ = false;
  Usage usage_;
  absl::Status error_;
  // Why Discard was called, or OK.
  absl::Status discarded_;
  // Is set by Start.
  std::optional<EventQueue> queue_;
  size_t reader_bytes_ = 0;
  std::unique_ptr<ReplyBudget::Share> share_;
};

}  // namespace tandem::server
