// Reads a safetensors file, and every tensor that it lists. An input with a separator is a header
// and the data, and gets the right length before it.
// Needs: engine/checkpoint/safetensors.cc engine/checkpoint/quote.cc
// Needs: engine/checkpoint/checkpoint_file.cc
// Needs: kernels/host_matrix.cc kernels/numbers.cc
#include <cstring>

#include "engine/checkpoint/safetensors.h"
#include "tests/fuzz/support/target.h"

namespace tandem::fuzz {
namespace {

std::string WithHeaderLength(std::string_view input) {
  const std::string_view header = TakeField(input);
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length)
      .append(header)
      .append(input);
}

bool ReadTensors(std::string_view input) {
  const bool whole = input.find(kSeparator) == std::string_view::npos;
  const std::string file = whole ? std::string(input) : WithHeaderLength(input);
  const auto entries = engine::ReadSafetensorsHeader(
      engine::CheckpointFile::Open(WriteScratch("model.safetensors", file)).value());
  if (!entries.ok()) return false;
  for (const auto& [name, entry] : *entries) {
    TANDEM_CHECK(entry.offset <= file.size() && entry.size <= file.size() - entry.offset);
    if (entry.size == 0) continue;
    if (entry.format) {
      double size = static_cast<double>(InfoOf(*entry.format).BytesFor(1));
      for (const uint64_t extent : entry.shape) size *= static_cast<double>(extent);
      TANDEM_CHECK(size == static_cast<double>(entry.size));
    }
    std::vector<std::byte> bytes(entry.size);
    TANDEM_CHECK(entry.file->Read(entry.offset, bytes).ok());
    TANDEM_CHECK(std::memcmp(bytes.data(), &file[entry.offset], entry.size) == 0);
  }
  return true;
}

std::vector<std::string> SafetensorsSeeds() {
  const std::string header = R"({"__metadata__":{"format":"pt"},
"a":{"dtype":"BF16","shape":[2,3],"data_offsets":[0,12]},
"b":{"dtype":"F8_E4M3","shape":[4],"data_offsets":[12,16]},
"c":{"dtype":"F32","shape":[],"data_offsets":[16,20]},
"d":{"dtype":"F16","shape":[0,4611686018427387903],"data_offsets":[20,20]},
"e":{"dtype":"I64","shape":[1],"data_offsets":[20,28]}})";
  const std::string seed = header + kSeparator + "0123456789abcdefghijklmnopqr";
  return {seed, WithHeaderLength(seed)};
}

const Target kSafetensors("safetensors", SafetensorsSeeds, ReadTensors);

}  // namespace
}  // namespace tandem::fuzz
