#include "engine/checkpoint/safetensors.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "engine/checkpoint/quote.h"

namespace tandem::engine {
namespace {

constexpr uint64_t kLengthBytes = 8;
// The format's own limit.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;

absl::StatusOr<uint64_t> ReadHeaderLength(const CheckpointFile& file) {
  const std::filesystem::path& path = file.path();
  uint64_t length = 0;
  RETURN_IF_ERROR(file.Read(0, std::as_writable_bytes(std::span<uint64_t>(&length, 1))));
  if (std::memcmp(&length, "version ", kLengthBytes) == 0) {
    return DataLoss("{} is a Git LFS pointer, not the weights; run `git lfs pull` in its folder",
                    path.string());
  }
  if (length == 0 || length > kMaxHeaderBytes) {
    return DataLoss("{} is not a safetensors file", path.string());
  }
  RETURN_IF_ERROR(file.CheckReaches(kLengthBytes + length));
  return length;
}

std::optional<kernels::WeightFormat> FormatNamed(const nlohmann::json& dtype) {
  if (!dtype.is_string()) return std::nullopt;
  return kernels::FormatOfSafetensorsDtype(dtype.get<std::string_view>());
}

std::optional<std::vector<uint64_t>> ReadCounts(const nlohmann::json& tensor, const char* key) {
  const auto list = tensor.find(key);
  if (list == tensor.end() || !list->is_array()) return std::nullopt;
  const auto is_count = [](const nlohmann::json& value) {
    return value.is_number_unsigned() && value.get<uint64_t>() < uint64_t{1} << 62;
  };
  if (!std::all_of(list->begin(), list->end(), is_count)) return std::nullopt;
  return list->get<std::vector<uint64_t>>();
}

absl::StatusOr<TensorEntry> ReadEntry(const nlohmann::json& tensor, uint64_t data_start) {
  const auto shape = ReadCounts(tensor, "shape");
  const auto range = ReadCounts(tensor, "data_offsets");
  if (!shape || !range || range->size() != 2 || range->front() > range->back() ||
      !tensor.contains("dtype")) {
    return DataLoss("it needs a dtype, a shape and two ascending data_offsets");
  }
  TensorEntry entry{.dtype = Quote(tensor["dtype"]),
                    .format = FormatNamed(tensor["dtype"]),
                    .shape = *shape,
                    .offset = data_start + range->front(),
                    .size = range->back() - range->front()};
  if (!entry.format) return entry;
  uint64_t bytes = InfoOf(*entry.format).BytesFor(1);
  bool overflow = false;
  for (const uint64_t extent : *shape) overflow |= __builtin_mul_overflow(bytes, extent, &bytes);
  if (overflow || bytes != entry.size) {
    return DataLoss("its {} bytes do not fit its shape {} and dtype {}", entry.size,
                    Quote(tensor["shape"]), entry.dtype);
  }
  return entry;
}

}  // namespace

absl::StatusOr<TensorEntries> ReadSafetensorsHeader(
    const std::shared_ptr<const CheckpointFile>& file) {
  const std::filesystem::path& path = file->path();
  ASSIGN_OR_RETURN(const uint64_t length, ReadHeaderLength(*file));
  std::string text(length, '\0');
  RETURN_IF_ERROR(file->Read(kLengthBytes, std::as_writable_bytes(std::span(text))));
  const auto header = nlohmann::json::parse(text, nullptr, false);
  if (!header.is_object()) {
    return DataLoss("{} is not a safetensors file: its header is no JSON object", path.string());
  }
  TensorEntries entries;
  uint64_t end = 0;
  for (const auto& [name, tensor] : header.items()) {
    if (name == "__metadata__") continue;
    absl::StatusOr<TensorEntry> entry = ReadEntry(tensor, kLengthBytes + length);
    if (!entry.ok()) {
      return Annotate(entry.status(), fmt::format("tensor {} in {}", Quote(name), path.string()));
    }
    entry->file = file;
    end = std::max(end, entry->offset + entry->size);
    entries.emplace(name, *std::move(entry));
  }
  RETURN_IF_ERROR(file->CheckReaches(end));
  return entries;
}

}  // namespace tandem::engine
