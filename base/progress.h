// Lets a watchdog see that a long step is still being computed. A process has one engine, so one
// flag serves.
#pragma once

#include <atomic>

namespace tandem {

namespace internal {
// It is written about twice for each look of the watchdog, so its cache line stays shared.
struct alignas(64) ProgressFlag {
  std::atomic<bool> set = false;
};
inline ProgressFlag progress_flag;
}  // namespace internal

// Call this after each piece of a step's arithmetic, from any thread. It costs one load. Never call
// it from a loop that only waits.
inline void NoteProgress() {
  std::atomic<bool>& set = internal::progress_flag.set;
  if (!set.load(std::memory_order_relaxed)) set.store(true, std::memory_order_relaxed);
}

// Returns whether NoteProgress has been called since the last call of this function.
inline bool TakeProgress() {
  return internal::progress_flag.set.exchange(false, std::memory_order_relaxed);
}

}  // namespace tandem
