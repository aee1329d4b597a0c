#include "engine/checkpoint/safetensors.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <nlohmann/json.hpp>

#include "engine/checkpoint/quote.h"

namespace tandem::engine {
namespace {

constexpr uint64_t kLengthBytes = 8;
// The format's own limit.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;

absl::StatusOr<uint64_t> FileSize(const std::filesystem::path& path) {
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(path, error);
  if (error) return NotFound("cannot read {}: {}", path.string(), error.message());
  return size;
}

absl::Status CheckReaches(const std::filesystem::path& path, uint64_t needed) {
  ASSIGN_OR_RETURN(const uint64_t size, FileSize(path));
  if (size >= needed) return absl::OkStatus();
  return DataLoss("{} is cut off: it has {} bytes and needs {}; download it again", path.string(),
                  size, needed);
}

absl::StatusOr<uint64_t> ReadHeaderLength(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const auto bytes, MapBytes(path, 0, kLengthBytes));
  if (std::memcmp(bytes.get(), "version ", kLengthBytes) == 0) {
    return DataLoss("{} is a Git LFS pointer, not the weights; run `git lfs pull` in its folder",
                    path.string());
  }
  uint64_t length = 0;
  std::memcpy(&length, bytes.get(), kLengthBytes);
  if (length == 0 || length > kMaxHeaderBytes) {
    return DataLoss("{} is not a safetensors file", path.string());
  }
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

absl::StatusOr<TensorEntries> ReadSafetensorsHeader(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const uint64_t length, ReadHeaderLength(path));
  ASSIGN_OR_RETURN(const auto bytes, MapBytes(path, kLengthBytes, length));
  const auto* text = reinterpret_cast<const char*>(bytes.get());
  const auto header = nlohmann::json::parse(text, text + length, nullptr, false);
  if (!header.is_object()) {
    return DataLoss("{} is not a safetensors file: its header is no JSON object", path.string());
  }
  const auto file = std::make_shared<const std::filesystem::path>(path);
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
  RETURN_IF_ERROR(CheckReaches(path, end));
  return entries;
}

absl::StatusOr<std::shared_ptr<const std::byte>> MapBytes(const std::filesystem::path& path,
                                                          uint64_t offset, uint64_t size) {
  // Touching a mapping past the end of its file would kill the process.
  RETURN_IF_ERROR(CheckReaches(path, offset + size));
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return NotFound("cannot read {}: {}", path.string(), ErrnoText(errno));
  const uint64_t lead = offset % static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  void* const start = mmap(nullptr, lead + size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file,
                           static_cast<off_t>(offset - lead));
  const int error = errno;
  close(file);
  if (start == MAP_FAILED) return Unavailable("cannot map {}: {}", path.string(), ErrnoText(error));
  return std::shared_ptr<const std::byte>(static_cast<const std::byte*>(start) + lead,
                                          [=](const std::byte*) { munmap(start, lead + size); });
}

}  // namespace tandem::engine
