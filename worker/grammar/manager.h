#pragma once

#include <absl/container/flat_hash_map.h>

#include <atomic>
#include <list>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

#include "worker/grammar/answer_masks.h"
#include "worker/grammar/job_pool.h"
#include "worker/grammar/step_jobs.h"
#include "worker/inbox.h"
#include "worker/sequence.h"

namespace tandem::worker {

struct GrammarLimits {
  // A step waits for this much work on each mask, and for `work_per_step` more on all of its masks
  // together. A mask that needs more is finished in the background.
  int64_t work_per_mask = kWorkPerMillisecond / 5;
  int64_t work_per_step = 2 * kWorkPerMillisecond;
  // The threads that do that work while the forward pass runs.
  int step_threads = 4;
  // A compilation or a mask that is more work than this is a heavy job of its pool.
  int64_t light_compilation = 500 * kWorkPerMillisecond;
  int64_t light_mask = 50 * kWorkPerMillisecond;
  // For the compiled grammars that no sequence uses.
  size_t cache_bytes = size_t{128} << 20;
  // While the grammars in use take more than this, heavy compilations wait.
  size_t in_use_bytes = size_t{512} << 20;
  AnswerLimits answer;
};

// A grammar, for as long as some sequence needs it.
struct GrammarInUse {
  std::shared_ptr<const std::string> text;
  std::shared_ptr<GrammarCompiler> compiler;
  // While it is being compiled, `shared` is null and `status` is OK.
  std::shared_ptr<SharedGrammar> shared;
  absl::Status status;
  std::stop_source stop;
};

// Owns the compiled grammars, and the threads that compile them and compute masks. Sequences
// with equal grammars share one compilation, which is cancelled when the last of them ends. Only
// the step loop calls it. It must outlive the sequences that it has prepared.
class GrammarManager {
 public:
  GrammarManager(Inbox& inbox, int vocab_size, const GrammarLimits& limits = {});

  // The vocabulary applies to the sequences whose first mask is asked for after this call.
  void SetVocabulary(const cluster::Vocabulary& vocabulary);

  // Gives the grammar, if there is one, to the sequence's matcher. Different owners share no
  // compiled work, since its absence would show in the time to the first token.
  absl::Status Prepare(const Sequence& sequence, const std::string& grammar,
                       std::string_view cache_owner = {});

  // Renews the allowance of work that the masks of one step share.
  void StartStep() { spare_work_ = limits_.work_per_step; }

  struct Counts {
    JobPool::Counts compilations;
    JobPool::Counts slow_masks;
    // All the work that steps have had to wait for, on whichever thread.
    int64_t step_work = 0;
    size_t cache_bytes = 0;
    size_t in_use_bytes = 0;
  };
  Counts counts() const;

 private:
  friend class GrammarMatcher;

  struct Cached {
    std::shared_ptr<const std::string> text;
    CompiledGrammar compiled;
  };

  std::shared_ptr<GrammarInUse> Use(std::string text);
  void Compile(const std::shared_ptr<GrammarInUse>& grammar);
  void OnCompiled(GrammarInUse& grammar, const absl::StatusOr<CompiledGrammar>& compiled);
  void OnUnused(GrammarInUse& grammar);

  Inbox& inbox_;
  const int vocab_size_;
  const GrammarLimits limits_;
  std::shared_ptr<GrammarCompiler> compiler_;

  // The keys of both maps point into their values' texts. A grammar is in at most one of them.
  absl::flat_hash_map<std::string_view, std::weak_ptr<GrammarInUse>> in_use_;
  absl::flat_hash_map<std::string_view, std::list<Cached>::iterator> cached_;
  // The least recently used comes first.
  std::list<Cached> cache_;
  size_t in_use_bytes_ = 0;
  size_t cache_bytes_ = 0;

  std::atomic<int64_t> spare_work_;
  std::atomic<int64_t> step_work_ = 0;
  JobPool compile_pool_;
  JobPool mask_pool_;
  // It comes last, since its jobs use the members above.
  StepJobs step_jobs_;
};

}  // namespace tandem::worker
