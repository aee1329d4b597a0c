// One safetensors file: the length of a JSON header in 8 bytes, the header, and the tensors' bytes.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "engine/checkpoint/checkpoint_file.h"
#include "kernels/host_matrix.h"

namespace tandem::engine {

struct TensorEntry {
  std::shared_ptr<const CheckpointFile> file;
  // As the file spells it, in quotes.
  std::string dtype;
  // Unset for a dtype that tandem does not compute with. Otherwise `size` fits it and the shape.
  std::optional<kernels::WeightFormat> format;
  std::vector<uint64_t> shape;
  // In bytes, from the start of the file.
  uint64_t offset = 0;
  uint64_t size = 0;
};

using TensorEntries = std::map<std::string, TensorEntry>;

// Reads the header, and checks that the file is as long as it says. The error names the file.
absl::StatusOr<TensorEntries> ReadSafetensorsHeader(
    const std::shared_ptr<const CheckpointFile>& file);

}  // namespace tandem::engine
