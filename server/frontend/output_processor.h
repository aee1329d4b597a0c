#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "server/frontend/detokenizer.h"
#include "server/frontend/event_queue.h"
#include "server/frontend/prompt_tally.h"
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
  // lock held, and may run after the reader has gone.
  OutputProcessor(Metrics& metrics, Time arrival, std::function<void()> wake)
      : metrics_(metrics), arrival_(arrival), wake_(std::move(wake)) {}

  // Comes before any Push. The choices are numbered through all prompts.
  void Start(std::vector<Prompt> prompts, bool streaming);
  // Ends a call that could not be submitted.
  void Reject(const absl::Status& error);

  Actions Push(int choice, TokenOutput output) override;
  void Postpone() override { postponed_ = true; }
  void Wake() override;
  bool closed() const override { return closed_; }

  // For the reader.
  std::optional<Event> Next();
  void Close() { closed_ = true; }
  // So far.
  Usage usage() const;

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

  // These three need the lock.
  void Process(int index, TokenOutput&& output, Actions& actions);
  void CountPrompt(const Choice& choice, std::optional<int> cached_tokens);
  void EndChoice(Choice& choice, const absl::Status& status, Time now);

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
  // Is set by Start or Reject.
  std::optional<EventQueue> queue_;
};

}  // namespace tandem::server
