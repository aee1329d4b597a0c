// Where a model's tensors come from. Every error names the tensor, and its file if it has one.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/model_identity.h"
#include "base/status.h"
#include "engine/checkpoint/file_digests.h"
#include "engine/config/model_config.h"
#include "kernels/host_matrix.h"

namespace tandem::engine {

// A matrix in the process's own memory, which stays valid as long as this object or a copy of it
// lives.
struct StoredMatrix {
  kernels::HostMatrix view;
  std::shared_ptr<const void> owner;
};

// Names one matrix of a tensor with the shape [count, rows, cols]. A count of 0 means a plain
// matrix.
struct StackIndex {
  int count = 0;
  int index = 0;
  // The scales are read from this tensor if the checkpoint has it.
  std::string_view scales;
};

struct Format1Hash {
  std::string text;
  bool covers_all_weights = true;
};

// Whatever it returns comes from the files as they were when they were opened. If one has changed
// since, reading from it is an error. Not thread-safe.
class Weights {
 public:
  // The safetensors files in `folder`, single or sharded. Checks every file's header and length.
  static absl::StatusOr<std::unique_ptr<Weights>> Open(const std::filesystem::path& folder);

  // Makes up any tensor that is asked for, as a function of its name and of `config`. Matrices have
  // the types of a published checkpoint, and sizes that keep activations near 1.
  static std::unique_ptr<Weights> Random(const ModelConfig& config);

  virtual ~Weights() = default;

  virtual bool Has(const std::string& name) const = 0;

  // The total size of the stored tensors whose names contain `part`.
  virtual uint64_t Bytes(std::string_view /*part*/) const { return 0; }

  // A quantized matrix comes with its scales, from the tensor `name` + "_scale_inv".
  virtual absl::StatusOr<StoredMatrix> Matrix(const std::string& name, int rows, int cols,
                                              StackIndex stack) = 0;
  absl::StatusOr<StoredMatrix> Matrix(const std::string& name, int rows, int cols) {
    return Matrix(name, rows, cols, {});
  }
  virtual absl::StatusOr<std::vector<float>> Vector(const std::string& name, int size) = 0;

  // Differs between checkpoints whose tensors differ in name, shape or sampled content. It does not
  // depend on what was asked for, and it is quick.
  virtual std::string Fingerprint() const = 0;
  // ModelIdentity::weights, which covers every byte of the files.
  virtual absl::StatusOr<std::string> Digest(const DigestOptions& /*options*/) const {
    return std::string(kRandomWeights);
  }
  // The hash by which format 1 of the disk cache names the weights. If the routed experts exceed
  // 32 GiB, it covers only the first 4 KiB of each of their tensors.
  virtual absl::StatusOr<Format1Hash> Format1Digest() const { return Format1Hash{Fingerprint()}; }
};

}  // namespace tandem::engine
