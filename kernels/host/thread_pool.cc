#include "kernels/host/thread_pool.h"

#include <algorithm>
#include <chrono>

#include "base/progress.h"

namespace tandem::kernels {
namespace {

// Waits until `done` holds for the value. It spins for longer than the gaps within a step and
// between steps, but offers its core meanwhile: the other pool's worker may be waiting for it.
template <typename Predicate>
int Await(const std::atomic<int>& value, Predicate done) {
  using Clock = std::chrono::steady_clock;
  constexpr int kPausesPerYield = 256;
  constexpr auto kSpinTime = std::chrono::microseconds(500);
  Clock::time_point sleep_at;
  for (int spins = 1;; ++spins) {
    const int seen = value.load(std::memory_order_acquire);
    if (done(seen)) return seen;
    __builtin_ia32_pause();
    if (spins % kPausesPerYield != 0) continue;
    const Clock::time_point now = Clock::now();
    if (spins == kPausesPerYield) sleep_at = now + kSpinTime;
    if (now < sleep_at) {
      std::this_thread::yield();
    } else {
      value.wait(seen);
      spins = 0;
    }
  }
}

}  // namespace

ThreadPool::ThreadPool(int threads) : size_(threads), shares_(threads) {
  for (int thread = 1; thread < threads; ++thread) {
    threads_.emplace_back([this, thread] { Serve(thread); });
  }
}

ThreadPool::~ThreadPool() {
  allowed_ = size_;
  allowed_.notify_all();
  loop_ = -1;
  loop_.notify_all();
}

void ThreadPool::For(int count, int max_chunk, Body body) {
  if (!table_) return RunLoop(count, max_chunk, body);
  if (const int allowed = table_->BeginLoop(size_); allowed != allowed_) {
    allowed_ = allowed;
    allowed_.notify_all();
  }
  RunLoop(count, max_chunk, body);
  table_->EndLoop();
}

void ThreadPool::RunLoop(int count, int max_chunk, Body body) {
  if (allowed_ == 1 || count <= 1) {
    for (int begin = 0; begin < count; begin += max_chunk) {
      body(begin, std::min(count, begin + max_chunk), 0);
      NoteProgress();
    }
    return;
  }
  body_ = &body;
  max_chunk_.store(max_chunk, std::memory_order_relaxed);
  unfinished_.store(count, std::memory_order_relaxed);
  const int threads = allowed_;
  const auto edge = [&](int64_t thread) { return static_cast<int>(thread * count / threads); };
  for (int thread = 0; thread < threads; ++thread) {
    shares_[thread].unclaimed.store({edge(thread), edge(thread + 1)}, std::memory_order_release);
  }
  loop_ = loop_ % (1 << 30) + 1;
  loop_.notify_all();
  RunChunks(0);
  Await(unfinished_, [](int left) { return left == 0; });
}

void ThreadPool::Serve(int thread) {
  for (int loop = 0; (loop = Await(loop_, [loop](int now) { return now != loop; })) > 0;) {
    if (const int allowed = allowed_; thread < allowed) {
      RunChunks(thread);
    } else {
      allowed_.wait(allowed);
    }
  }
}

void ThreadPool::RunChunks(int thread) {
  int done = 0;
  for (int turn = 0; turn < size_; ++turn) {
    std::atomic<Range>& unclaimed = shares_[(thread + turn) % size_].unclaimed;
    for (Range left = unclaimed; left.begin < left.end; left = unclaimed) {
      const int size =
          std::clamp((left.end - left.begin) / 2, 1, max_chunk_.load(std::memory_order_relaxed));
      const int begin = turn == 0 ? left.begin : left.end - size;
      const int end = begin + size;
      const Range rest = turn == 0 ? Range{end, left.end} : Range{left.begin, begin};
      if (!unclaimed.compare_exchange_weak(left, rest)) continue;
      // The claim may have landed in a later loop than the one that its size was chosen for.
      const int limit = max_chunk_.load(std::memory_order_relaxed);
      for (int at = begin; at < end; at += limit) {
        (*body_)(at, std::min(end, at + limit), thread);
        NoteProgress();
      }
      done += size;
    }
  }
  if (done > 0 && unfinished_.fetch_sub(done) == done) unfinished_.notify_one();
}

}  // namespace tandem::kernels
