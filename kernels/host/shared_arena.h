#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>

#include "kernels/host/arena.h"

namespace tandem::kernels {

// The memory of a file that several processes fill with the same pieces in the same order. No
// process waits for another: if a piece is not complete when a process reaches it, that process
// fills it too. So any of them may stop or die at any time.
class SharedArena {
 public:
  // `file` starts empty, and stays open while this lives.
  explicit SharedArena(int file) : file_(file), arena_(file) {}

  // The next piece, complete. `fill` gets its start, and must write nothing but final values.
  absl::StatusOr<std::span<std::byte>> Next(size_t bytes, absl::FunctionRef<void(std::byte*)> fill);

 private:
  absl::StatusOr<std::span<std::byte>> Allocate(size_t bytes);

  int file_;
  Arena arena_;
  // In the file: how many pieces are complete.
  uint64_t* complete_ = nullptr;
  uint64_t taken_ = 0;
};

}  // namespace tandem::kernels
