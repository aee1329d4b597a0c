#pragma once

#include <string>
#include <vector>

#include "server/lifecycle/types.h"

namespace tandem::server {

// The log-probabilities of a run of positions, in less memory than any protocol takes to send them:
// at most 7 bytes for each token of a usual vocabulary, and 4 more for each position. They are kept
// in blocks, so that a long run grows without being copied, and is written a block at a time.
class PackedLogprobs {
 public:
  // Every block but the last has this many positions.
  static constexpr size_t kBlockPositions = 64;

  void push_back(const TokenLogprobs& position);
  void Append(const PackedLogprobs& next);

  // The number of positions.
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  size_t bytes() const { return bytes_; }

  size_t blocks() const { return blocks_.size(); }
  std::vector<TokenLogprobs> Unpack(size_t block) const;
  // Returns a copy of one block, as a run of its own.
  PackedLogprobs Block(size_t block) const;

 private:
  size_t PositionsIn(size_t block) const;

  std::vector<std::string> blocks_;
  size_t size_ = 0;
  size_t bytes_ = 0;
};

}  // namespace tandem::server
