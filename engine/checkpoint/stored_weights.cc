// Weights::Open: finds a folder's shards, and hands out tensors of the expected shapes.
#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "engine/checkpoint/fingerprint.h"
#include "engine/checkpoint/quote.h"
#include "engine/checkpoint/safetensors.h"
#include "engine/checkpoint/weights.h"

namespace tandem::engine {
namespace {

namespace fs = std::filesystem;

using CheckpointFiles = std::vector<std::shared_ptr<const CheckpointFile>>;

// Adds the file to `files`.
absl::StatusOr<TensorEntries> ReadShard(const fs::path& path, CheckpointFiles& files) {
  ASSIGN_OR_RETURN(files.emplace_back(), CheckpointFile::Open(path));
  return ReadSafetensorsHeader(files.back());
}

absl::StatusOr<TensorEntries> ReadShards(const fs::path& index_path, CheckpointFiles& files) {
  ASSIGN_OR_RETURN(files.emplace_back(), CheckpointFile::Open(index_path));
  ASSIGN_OR_RETURN(nlohmann::json index, ReadJsonObject(index_path));
  const nlohmann::json& weight_map = index["weight_map"];
  if (!weight_map.is_object()) return InvalidArgument("{} has no weight_map", index_path.string());
  std::map<std::string, TensorEntries> shards;
  TensorEntries entries;
  for (const auto& [name, value] : weight_map.items()) {
    const std::string file = value.is_string() ? value.get<std::string>() : "";
    if (file.empty() || file.find('/') != std::string::npos) {
      return InvalidArgument("{} puts tensor {} in {}, which is no file of its folder",
                             index_path.string(), Quote(name), Quote(value));
    }
    const fs::path path = index_path.parent_path() / file;
    if (!shards.contains(file)) {
      ASSIGN_OR_RETURN(shards[file], ReadShard(path, files));
    }
    auto entry = shards[file].extract(name);
    if (!entry) {
      return NotFound("{} lacks tensor {}, which {} puts there", path.string(), Quote(name),
                      index_path.filename().string());
    }
    entries.insert(std::move(entry));
  }
  return entries;
}

// Says what the folder has instead of the files that tandem reads.
absl::Status NoWeightsIn(const fs::path& folder) {
  std::error_code error;
  std::string hint;
  for (fs::directory_iterator file(folder, error), end; file != end; file.increment(error)) {
    const fs::path extension = file->path().extension();
    const std::string name = file->path().filename().string();
    if (extension == ".safetensors") {
      hint = fmt::format("; shards such as {} need that index", name);
      break;
    }
    if (name.starts_with("pytorch_model") || extension == ".pth" || extension == ".gguf") {
      hint = fmt::format("; tandem does not read {}, so convert it to safetensors", name);
    }
  }
  if (error) return NotFound("cannot read {}: {}", folder.string(), error.message());
  return NotFound("{} has neither model.safetensors nor model.safetensors.index.json{}",
                  folder.string(), hint);
}

absl::StatusOr<TensorEntries> ReadEntries(const fs::path& folder, CheckpointFiles& files) {
  // A link whose target is gone counts as there, so that the error names it.
  const auto is_there = [](const fs::path& path) {
    std::error_code error;
    return fs::exists(fs::symlink_status(path, error));
  };
  const fs::path single = folder / "model.safetensors";
  const fs::path index = folder / "model.safetensors.index.json";
  if (is_there(single)) return ReadShard(single, files);
  if (is_there(index)) return ReadShards(index, files);
  return NoWeightsIn(folder);
}

bool HasFp8Nan(std::span<const std::byte> codes) {
  return memchr(codes.data(), 0x7F, codes.size()) != nullptr ||
         memchr(codes.data(), 0xFF, codes.size()) != nullptr;
}

// The memory that tensors are read into. Most are dropped before the next is read, so one buffer
// is used again and again, which saves the page faults.
class TensorBuffers {
 public:
  absl::StatusOr<std::shared_ptr<std::byte>> Take(size_t bytes) {
    const bool unused = kept_.use_count() <= 1;
    if (unused && kept_ && bytes <= kept_bytes_) return kept_;
    if (unused) kept_.reset();
    void* const start =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
      return Unavailable("cannot get {} MiB to read it into: {}", bytes >> 20, ErrnoText(errno));
    }
    madvise(start, bytes, MADV_HUGEPAGE);
    std::shared_ptr<std::byte> buffer(static_cast<std::byte*>(start),
                                      [bytes](std::byte* memory) { munmap(memory, bytes); });
    if (unused && bytes <= kMaxKeptBytes) {
      kept_ = buffer;
      kept_bytes_ = bytes;
    }
    return buffer;
  }

 private:
  static constexpr size_t kMaxKeptBytes = size_t{32} << 20;

  std::shared_ptr<std::byte> kept_;
  size_t kept_bytes_ = 0;
};

class StoredWeights final : public Weights {
 public:
  StoredWeights(fs::path folder, CheckpointFiles files, TensorEntries entries,
                std::string fingerprint)
      : folder_(std::move(folder)),
        files_(std::move(files)),
        entries_(std::move(entries)),
        fingerprint_(std::move(fingerprint)) {}

  bool Has(const std::string& name) const override { return entries_.contains(name); }

  absl::StatusOr<StoredMatrix> Matrix(const std::string& name, int rows, int cols,
                                      StackIndex stack) override {
    ASSIGN_OR_RETURN(StoredMatrix matrix, Read(name, {rows, cols}, stack));
    const kernels::HostMatrix& view = matrix.view;
    // The kernels would take FP8's NaN for a number.
    if (view.format == kernels::WeightFormat::kFp8 && HasFp8Nan({view.data, view.value_bytes()})) {
      return DataLoss("{} holds nan", Where(name));
    }
    if (!view.info().has_scales()) return matrix;
    const std::string other_name(stack.scales);
    ASSIGN_OR_RETURN(std::vector<float> scales,
                     Floats(Has(other_name) ? other_name : name + "_scale_inv",
                            {view.scale_rows(), view.scale_cols()}, stack));
    const auto both = std::make_shared<std::pair<std::shared_ptr<const void>, std::vector<float>>>(
        matrix.owner, std::move(scales));
    matrix.view.scales = both->second.data();
    matrix.owner = both;
    return matrix;
  }

  absl::StatusOr<std::vector<float>> Vector(const std::string& name, int size) override {
    return Floats(name, {size}, {});
  }

  uint64_t Bytes(std::string_view part) const override {
    uint64_t bytes = 0;
    for (const auto& [name, entry] : entries_) {
      if (name.find(part) != std::string::npos) bytes += entry.size;
    }
    return bytes;
  }

  std::string Fingerprint() const override { return fingerprint_; }

  absl::StatusOr<std::string> Digest(const DigestOptions& options) const override {
    ASSIGN_OR_RETURN(const DigestsByName digests, FileDigests(files_, options));
    return CombinedDigest(digests);
  }

  absl::StatusOr<Format1Hash> Format1Digest() const override { return Format1DigestOf(entries_); }

 private:
  std::string Where(const std::string& name) const {
    return fmt::format("tensor {} in {}", name, entries_.at(name).file->path().string());
  }

  // `shape` is that of one matrix, or of a vector, which comes as one row.
  absl::StatusOr<StoredMatrix> Read(const std::string& name, const std::vector<int>& shape,
                                    StackIndex stack) {
    if (!Has(name)) {
      return NotFound("the checkpoint in {} has no tensor {}", folder_.string(), name);
    }
    const TensorEntry& entry = entries_.at(name);
    if (!entry.format) {
      return InvalidArgument("{} has dtype {}, but tandem reads only BF16, F16, F32 and F8_E4M3",
                             Where(name), entry.dtype);
    }
    std::vector<uint64_t> expected(shape.begin(), shape.end());
    if (stack.count > 0) expected.insert(expected.begin(), stack.count);
    if (entry.shape != expected) {
      return InvalidArgument("{} has shape [{}], but config.json implies [{}]", Where(name),
                             fmt::join(entry.shape, ", "), fmt::join(expected, ", "));
    }
    const uint64_t size = entry.size / std::max(stack.count, 1);
    const absl::StatusOr<std::shared_ptr<std::byte>> bytes = buffers_.Take(size);
    if (!bytes.ok()) return Annotate(bytes.status(), Where(name));
    RETURN_IF_ERROR(entry.file->Read(entry.offset + stack.index * size, {bytes->get(), size}));
    const int rows = shape.size() == 2 ? shape.front() : 1;
    return StoredMatrix{{*entry.format, rows, shape.back(), bytes->get()}, *bytes};
  }

  absl::StatusOr<std::vector<float>> Floats(const std::string& name, const std::vector<int>& shape,
                                            StackIndex stack) {
    ASSIGN_OR_RETURN(const StoredMatrix stored, Read(name, shape, stack));
    const kernels::HostMatrix& view = stored.view;
    if (view.info().has_scales()) {
      return InvalidArgument("{} is {}, but it must be BF16, F16 or F32", Where(name),
                             view.info().safetensors_dtype);
    }
    std::vector<float> values(static_cast<size_t>(view.rows) * view.cols);
    for (int i = 0; i < std::ssize(values); ++i) {
      values[i] = view.At(i / view.cols, i % view.cols);
      if (!std::isfinite(values[i])) return DataLoss("{} holds {}", Where(name), values[i]);
    }
    return values;
  }

  fs::path folder_;
  CheckpointFiles files_;
  TensorEntries entries_;
  std::string fingerprint_;
  TensorBuffers buffers_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Weights>> Weights::Open(const fs::path& folder) {
  CheckpointFiles files;
  ASSIGN_OR_RETURN(TensorEntries entries, ReadEntries(folder, files));
  ASSIGN_OR_RETURN(std::string fingerprint, FingerprintOf(entries));
  return std::make_unique<StoredWeights>(folder, std::move(files), std::move(entries),
                                         std::move(fingerprint));
}

}  // namespace tandem::engine
