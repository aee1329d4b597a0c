#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "worker/grammar/compiler.h"
#include "worker/inbox.h"
#include "worker/sequence.h"

namespace tandem::worker {

// Compiles sequences' grammars on threads of its own, so that no step waits for a compilation. Only
// the step loop calls it. Its destructor waits for the grammars that are being compiled.
class GrammarManager {
 public:
  GrammarManager(Inbox& inbox, int vocab_size) : inbox_(inbox), vocab_size_(vocab_size) {}

  // The vocabulary applies to the sequences that are prepared after this call.
  void SetVocabulary(const cluster::Vocabulary& vocabulary);

  // If there is a grammar, a task in the inbox later makes the sequence's matcher ready or failed.
  // The sequence may be gone by then.
  absl::Status Prepare(const Sequence& sequence, const std::string& grammar);

 private:
  struct Job {
    std::shared_ptr<GrammarCompiler> compiler;
    std::string grammar;
    // The tokens that earlier attempts have delivered.
    std::vector<Token> answer;
    // The compiling thread works on this copy, and the step loop then moves it into `target`.
    GrammarMatcher matcher;
    std::weak_ptr<GrammarMatcher> target;
  };

  void Work(const std::stop_token& stop);

  Inbox& inbox_;
  const int vocab_size_;
  std::shared_ptr<GrammarCompiler> compiler_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::shared_ptr<Job>> jobs_;
  // The grammars that are being compiled. A slow one occupies only one thread, however many
  // sequences wait for it.
  std::set<std::string> compiling_;
  std::vector<std::jthread> threads_;
};

}  // namespace tandem::worker
