// What the engines on one machine share: a copy of the weights, and the cores.
#pragma once

#include <memory>
#include <string>

#include "kernels/device.h"
#include "kernels/host/shared_arena.h"
#include "transport/shared_memory_file.h"

namespace tandem::engine {

// The memory in which a machine's engines keep one copy of a model's matrices.
class SharedWeights {
 public:
  // Engines share if they run the same program file and give the same `settings`. Those must cover
  // all that decides what is loaded, the model's identity included, apart from the MTP layer, which
  // comes last.
  static absl::StatusOr<std::unique_ptr<SharedWeights>> Open(std::string settings);

  explicit SharedWeights(std::unique_ptr<transport::SharedMemoryFile> file)
      : file_(std::move(file)), arena_(file_->get()) {}

  kernels::SharedArena& arena() { return arena_; }

 private:
  std::unique_ptr<transport::SharedMemoryFile> file_;
  kernels::SharedArena arena_;
};

// Makes the device share its cores with this machine's engines that may run on the same ones. They
// find it through the result, which is null, with a warning, if that failed.
std::unique_ptr<transport::SharedMemoryFile> ShareCores(kernels::Device& device);

}  // namespace tandem::engine
