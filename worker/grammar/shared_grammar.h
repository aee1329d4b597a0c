#pragma once

#include <absl/container/flat_hash_map.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "worker/grammar/compiler.h"
#include "worker/grammar/parser.h"

namespace tandem::worker {

// Remembers the masks that were slow to compute, by Parser::Key. Within a string or a list the key
// repeats from token to token, and the choices of one request pass through the same keys.
// Thread-safe.
class MaskCache {
 public:
  // The cache is emptied when it would grow beyond this.
  static constexpr size_t kMaxBytes = size_t{4} << 20;

  struct Entry {
    std::vector<uint32_t> mask;
    // The work that it took to compute.
    int64_t work = 0;
  };

  // Null if there is none.
  std::shared_ptr<const Entry> Find(const std::string& key) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    return found == entries_.end() ? nullptr : found->second;
  }

  void Insert(const std::string& key, Entry entry) {
    const size_t bytes = key.size() + entry.mask.size() * sizeof(uint32_t);
    const std::lock_guard lock(mutex_);
    if (bytes_ + bytes > kMaxBytes) {
      entries_.clear();
      bytes_ = 0;
    }
    if (entries_.emplace(key, std::make_shared<Entry>(std::move(entry))).second) {
      bytes_ += bytes;
    }
  }

 private:
  std::mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<const Entry>> entries_;
  size_t bytes_ = 0;
};

// What all the answers that follow one grammar at one time have in common. Thread-safe.
struct SharedGrammar {
  explicit SharedGrammar(CompiledGrammar compiled) : compiled(std::move(compiled)) {}

  const CompiledGrammar compiled;
  ParserTables tables;
  MaskCache masks;
  // Parsing a single byte has been slow, so no step waits for its masks.
  std::atomic<bool> has_slow_bytes = false;
};

}  // namespace tandem::worker
