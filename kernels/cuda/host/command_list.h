// A list of launches that is built before it runs. Equal lists have equal keys, so a list that
// comes again can be replayed as a CUDA graph.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/cuda/host/gpu.h"

namespace tandem::kernels::cuda {

struct Grid {
  int x = 1;
  int y = 1;
  int z = 1;
  int shared_bytes = 0;
};

// A library's launches. It is called within a stream capture too, so it must not wait or allocate.
using LibraryCall = std::function<absl::Status(CUstream)>;

class CommandList {
 public:
  bool empty() const { return key_.empty(); }
  const std::string& key() const { return key_; }

  void AddLaunch(const char* name, CUfunction function, Grid grid, int threads,
                 std::span<const std::byte> args);
  // `args` stands for the call in the key, so it must determine all that `call` does.
  void AddCall(LibraryCall call, std::span<const std::byte> args);
  // Later commands go to this stream. Null stands for the one that Run is given.
  void SetStream(CUstream stream) { stream_ = stream; }
  void Clear();

  absl::Status Run(const Gpu& gpu, CUstream main) const;

 private:
  // Its arguments follow it in the key.
  struct Command {
    const char* name;
    // Null for a library's call.
    CUfunction function;
    Grid grid;
    int threads;
    int args_bytes;
    CUstream stream;
  };

  void Add(const Command& command, std::span<const std::byte> args);

  std::string key_;
  std::vector<LibraryCall> calls_;
  CUstream stream_ = nullptr;
};

// Runs command lists. A list is captured as a CUDA graph the second time that it comes.
class GraphCache {
 public:
  explicit GraphCache(const Gpu& gpu) : gpu_(gpu) {}

  absl::Status Run(const CommandList& list, CUstream stream);

 private:
  absl::StatusOr<Owned<CUgraphExec_st>> Capture(const CommandList& list, CUstream stream) const;

  const Gpu& gpu_;
  // Null for a list that has come once.
  absl::flat_hash_map<std::string, Owned<CUgraphExec_st>> graphs_;
};

}  // namespace tandem::kernels::cuda
