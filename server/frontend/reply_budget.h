#pragma once

#include <cstddef>
#include <functional>
#include <mutex>
#include <set>
#include <utility>

#include "base/status.h"

namespace tandem::server {

// Bounds the memory of replies that are being gathered, or that their clients have not yet read.
// Past the limit, the largest is evicted, so that large replies cannot keep smaller ones out.
// Thread-safe.
class ReplyBudget {
 public:
  // A reply's size is rounded down to a multiple of this. So a small reply is never evicted, and
  // takes no lock.
  static constexpr size_t kStepBytes = size_t{64} << 10;

  // One reply's part of the budget, which must outlive it. Its calls must come one at a time.
  class Share {
   public:
    // `evict` tells the owner to drop the reply, and gives it the error for the client. It is
    // called once at most, on any thread and under the budget's lock, so it must not block.
    Share(ReplyBudget& budget, std::function<void(const absl::Status&)> evict)
        : budget_(budget), evict_(std::move(evict)) {}
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() { Resize(0); }

    // Has no effect once the reply has been evicted.
    void Resize(size_t bytes) {
      const size_t rounded = bytes / kStepBytes * kStepBytes;
      if (rounded != bytes_) budget_.Resize(*this, std::exchange(bytes_, rounded), rounded);
    }

   private:
    friend class ReplyBudget;

    ReplyBudget& budget_;
    const std::function<void(const absl::Status&)> evict_;
    size_t bytes_ = 0;
    // Is guarded by the budget's lock.
    bool evicted_ = false;
  };

  explicit ReplyBudget(size_t limit) : limit_(limit) {}

 private:
  void Resize(Share& share, size_t from, size_t to);

  const size_t limit_;
  std::mutex mutex_;
  size_t total_ = 0;
  std::set<std::pair<size_t, Share*>> by_size_;
};

}  // namespace tandem::server
