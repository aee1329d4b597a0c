#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

#include "kernels/host/cpu_sharing_table.h"

namespace tandem::kernels {

// Runs loops on several threads, the caller's included. Each thread works through a share of its
// own from the front, so it reads memory as one stream, and then through the others' from the back.
// A loop thus never waits for a thread that has no core just now, unless that thread has begun on
// it. Idle threads spin briefly and then sleep. One thread at a time may call it.
class ThreadPool {
 public:
  // Gets a range of indices, and the number of the thread that it runs on.
  using Body = absl::FunctionRef<void(int begin, int end, int thread)>;

  explicit ThreadPool(int threads);
  ~ThreadPool();

  int size() const { return size_; }

  // From now on, a loop uses no more threads than the table allows.
  void ShareCores(std::unique_ptr<CpuSharingTable> table) { table_ = std::move(table); }

  // Covers [0, count) with ranges of at most `max_chunk`, which shrink towards the end.
  void For(int count, int max_chunk, Body body);

  // Calls `body` for each index, on this thread alone if `cost` values for each are too little
  // work.
  template <typename Function>
  void ForEach(int count, int64_t cost, Function body) {
    constexpr int64_t kMinSharedWork = 8192;
    const auto range = [&](int begin, int end, int /*thread*/) {
      for (int index = begin; index < end; ++index) body(index);
    };
    if (count * cost < kMinSharedWork) return range(0, count, 0);
    For(count, count, range);
  }

 private:
  struct alignas(8) Range {
    int begin;
    int end;
  };
  struct alignas(64) Share {
    std::atomic<Range> unclaimed;
  };

  void RunLoop(int count, int max_chunk, Body body);
  void Serve(int thread);
  void RunChunks(int thread);

  const int size_;
  std::unique_ptr<CpuSharingTable> table_;
  // Threads from this number on sleep.
  std::atomic<int> allowed_ = size_;
  std::vector<Share> shares_;
  // Counts loops. Negative once the pool is stopping.
  alignas(64) std::atomic<int> loop_ = 0;
  // A thread may read the body only while it holds a chunk.
  const Body* body_ = nullptr;
  std::atomic<int> max_chunk_ = 1;
  alignas(64) std::atomic<int> unfinished_ = 0;
  std::vector<std::jthread> threads_;
};

}  // namespace tandem::kernels
