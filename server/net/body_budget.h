#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>

namespace tandem::server {

// Bounds the memory of HTTP bodies that are still arriving. The oldest are evicted first, so that
// stalled uploads cannot keep new ones out. Thread-safe.
class BodyBudget {
 public:
  using Id = uint64_t;

  explicit BodyBudget(size_t limit) : limit_(limit) {}

  // `evict` tells the owner to drop the body. It is called once at most, under the lock.
  Id Begin(std::function<void()> evict);
  // These two ignore a body that has been evicted or has ended.
  void Resize(Id id, size_t bytes);
  void End(Id id);

 private:
  struct Body {
    size_t bytes;
    std::function<void()> evict;
  };

  const size_t limit_;
  std::mutex mutex_;
  Id last_id_ = 0;
  size_t total_ = 0;
  std::map<Id, Body> bodies_;
};

}  // namespace tandem::server
