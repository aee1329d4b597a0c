#include "engine/checkpoint/fingerprint.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>

namespace tandem::engine {
namespace {

constexpr uint64_t kSampleBytes = 4096;

bool IsRoutedExpert(const std::string& name) { return name.find(".experts.") != std::string::npos; }

// Chains `size` bytes of the tensor, from its byte `at` on, onto `hash`.
absl::Status HashTensorPiece(const TensorEntry& entry, uint64_t at, uint64_t size,
                             std::vector<std::byte>& buffer, uint64_t& hash) {
  if (buffer.size() < size) buffer.resize(size);
  RETURN_IF_ERROR(entry.file->Read(entry.offset + at, std::span(buffer).first(size)));
  hash = XXH3_64bits_withSeed(buffer.data(), size, hash);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> FingerprintOf(const TensorEntries& entries) {
  // A tensor is read at its start, middle and end. Each may cost a seek, and V3 has 92,000 tensors.
  constexpr size_t kMaxSamples = 1024;
  // The stride is odd, because weights and their scales alternate.
  const size_t stride = (entries.size() / kMaxSamples + 1) | 1;
  uint64_t hash = 0;
  size_t index = 0;
  std::vector<std::byte> buffer;
  for (const auto& [name, entry] : entries) {
    const std::string text = fmt::format("{}{}{}", name, entry.dtype, fmt::join(entry.shape, ","));
    hash = XXH3_64bits_withSeed(text.data(), text.size(), hash);
    if (index++ % stride != 0 || entry.size == 0) continue;
    const uint64_t size = std::min(entry.size, kSampleBytes);
    for (const uint64_t at : {uint64_t{0}, (entry.size - size) / 2, entry.size - size}) {
      RETURN_IF_ERROR(HashTensorPiece(entry, at, size, buffer, hash));
    }
  }
  return fmt::format("{:016x}", hash);
}

absl::StatusOr<Format1Hash> Format1DigestOf(const TensorEntries& entries) {
  constexpr uint64_t kMaxExpertBytes = uint64_t{32} << 30;
  constexpr uint64_t kPieceBytes = uint64_t{8} << 20;
  uint64_t expert_bytes = 0;
  for (const auto& [name, entry] : entries) expert_bytes += IsRoutedExpert(name) ? entry.size : 0;
  const bool covers_all_weights = expert_bytes <= kMaxExpertBytes;
  uint64_t hash = 0;
  std::vector<std::byte> buffer;
  for (const auto& [name, entry] : entries) {
    const bool sampled = !covers_all_weights && IsRoutedExpert(name);
    const uint64_t end = sampled ? std::min(entry.size, kSampleBytes) : entry.size;
    for (uint64_t at = 0; at < end; at += kPieceBytes) {
      const uint64_t size = std::min(kPieceBytes, end - at);
      RETURN_IF_ERROR(HashTensorPiece(entry, at, size, buffer, hash));
    }
  }
  return Format1Hash{fmt::format("{:016x}", hash), covers_all_weights};
}

}  // namespace tandem::engine
