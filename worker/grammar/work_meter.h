#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <utility>

namespace tandem::worker {

// Work on grammars is counted, not timed, so that no limit depends on the machine or its load. A
// unit takes roughly 10 ns on a current server's core.
inline constexpr int64_t kWorkPerMillisecond = 100'000;

// Counts the work of one thread's task, and interrupts the task when it may not go on. XGrammar has
// no way to stop early, so the interruption is an exception. Not thread-safe.
class WorkMeter {
 public:
  static constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max() / 2;
  static constexpr int64_t kCheckInterval = kWorkPerMillisecond / 10;

  struct Interrupted {
    // What used() would have been after the work that was refused.
    int64_t needed = 0;
  };

  explicit WorkMeter(int64_t limit = kUnlimited) : limit_(limit), next_check_(limit) {}
  // Once the work would exceed `free_work`, `may_continue(used)` is asked for each kCheckInterval.
  explicit WorkMeter(std::function<bool(int64_t)> may_continue, int64_t free_work = 0)
      : may_continue_(std::move(may_continue)), next_check_(free_work) {}

  int64_t used() const { return used_; }
  int64_t limit() const { return limit_; }
  void set_limit(int64_t limit) {
    limit_ = limit;
    next_check_ = std::min(next_check_, limit);
  }

  // Counts work that is about to be done, or throws Interrupted.
  void Reserve(int64_t work) {
    if (used_ + work > next_check_) Check(used_ + work);
    used_ += work;
  }
  // Counts work that has been done.
  void Add(int64_t work) { used_ += work; }

 private:
  void Check(int64_t needed) {
    if (needed > limit_ || (may_continue_ && !may_continue_(needed))) throw Interrupted{needed};
    next_check_ = may_continue_ ? std::min(limit_, needed + kCheckInterval) : limit_;
  }

  std::function<bool(int64_t)> may_continue_;
  int64_t used_ = 0;
  int64_t limit_ = kUnlimited;
  int64_t next_check_ = 0;
};

}  // namespace tandem::worker
