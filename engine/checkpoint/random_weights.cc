// Weights::Random. Drawing billions of values would take minutes, so a matrix is put together from
// short runs that start at random places in a small pool of drawn values.
#include <sys/mman.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <map>

#include "engine/checkpoint/weights.h"
#include "kernels/noise.h"
#include "kernels/numbers.h"

namespace tandem::engine {
namespace {

constexpr size_t kPoolValues = 1 << 17;
constexpr size_t kRunBytes = 128;
// A published block's largest value, about 4 deviations, is the largest FP8 number.
constexpr float kFp8Deviation = kernels::kFp8Max / 4;

// Mean 0 and deviation 1: the sum of four uniform numbers.
float BellValue(uint64_t key, uint64_t counter) {
  const uint64_t bits = kernels::RandomBits(key, counter);
  const auto sum = (bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48);
  return (static_cast<float>(sum) / 0xFFFF - 2) * std::numbers::sqrt3_v<float>;
}

std::vector<std::byte> DrawPool(kernels::WeightFormat format, float deviation) {
  const size_t width = InfoOf(format).BytesFor(1);
  std::vector<std::byte> pool(kPoolValues * width + kRunBytes);
  for (size_t i = 0; i < pool.size() / width; ++i) {
    // The second half negates the first: a mean that is not quite 0 adds up over a long row.
    const float sign = i < kPoolValues / 2 ? 1 : -1;
    const float value = sign * deviation * BellValue(0, i % (kPoolValues / 2));
    const uint16_t bits = format == kernels::WeightFormat::kFp8 ? kernels::FloatToFp8(value)
                                                                : kernels::FloatToBf16(value);
    std::memcpy(&pool[i * width], &bits, width);
  }
  return pool;
}

uint64_t KeyOf(const std::string& name) { return XXH3_64bits(name.data(), name.size()); }

class RandomWeights final : public Weights {
 public:
  explicit RandomWeights(const ModelConfig& config)
      : fp8_(config.fp8),
        tied_(config.tie_word_embeddings),
        layers_(static_cast<int>(config.layers.size())) {}

  bool Has(const std::string& /*name*/) const override { return true; }

  absl::StatusOr<StoredMatrix> Matrix(const std::string& name, int rows, int cols,
                                      StackIndex stack) override {
    const bool projection =
        name.find("_proj") != std::string::npos && !name.ends_with("eh_proj.weight");
    const bool fp8 = fp8_ && (projection || stack.count > 0);
    const kernels::WeightFormat format =
        fp8 ? kernels::WeightFormat::kFp8 : kernels::WeightFormat::kBf16;
    const size_t width = InfoOf(format).BytesFor(1);
    const size_t runs = (width * rows * cols + kRunBytes - 1) / kRunBytes;
    const size_t blocks = static_cast<size_t>(kernels::CeilDiv(rows, kernels::kFp8BlockSize)) *
                          kernels::CeilDiv(cols, kernels::kFp8BlockSize);
    // The scales follow the values.
    const size_t size = runs * kRunBytes + blocks * sizeof(float);
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
      return ResourceExhausted("no memory for tensor {}: {}", name, ErrnoText(errno));
    }
    // Faults on small pages would take longer than the filling.
    madvise(start, size, MADV_HUGEPAGE);
    auto* const data = static_cast<std::byte*>(start);

    const uint64_t key = KeyOf(stack.count > 0 ? fmt::format("{}[{}]", name, stack.index) : name);
    const float deviation = Deviation(name, cols);
    const std::byte* pool = Pool(format, fp8 ? kFp8Deviation : deviation);
    for (size_t run = 0; run < runs; ++run) {
      const size_t first = kernels::RandomBits(key, run) % kPoolValues;
      std::memcpy(data + run * kRunBytes, pool + first * width, kRunBytes);
    }
    auto* const scales = reinterpret_cast<float*>(data + runs * kRunBytes);
    for (size_t block = 0; block < blocks; ++block) {
      scales[block] = deviation / kFp8Deviation * (1 + 0.1F * BellValue(~key, block));
    }
    return StoredMatrix{{format, rows, cols, data, fp8 ? scales : nullptr},
                        {start, [size](void* memory) { munmap(memory, size); }}};
  }

  absl::StatusOr<std::vector<float>> Vector(const std::string& name, int size) override {
    // The best experts' scores are close together, so a larger bias would make favourites.
    const bool bias = name.ends_with("bias");
    const uint64_t key = KeyOf(name);
    std::vector<float> values(size);
    for (int i = 0; i < size; ++i) {
      values[i] = bias ? 0.001F * BellValue(key, i) : 1 + 0.05F * BellValue(key, i);
    }
    return values;
  }

  std::string Fingerprint() const override { return "random"; }

 private:
  float Deviation(const std::string& name, int cols) const {
    if (name.ends_with("embed_tokens.weight") && !tied_) return 1;
    // All layers together add less to the residual stream than the token's own embedding does.
    // Otherwise attention makes the tokens alike, and they all choose the same experts.
    const bool residual = name.ends_with("o_proj.weight") || name.ends_with("down_proj.weight");
    return static_cast<float>(1 / std::sqrt(cols * (residual ? 2.0 * layers_ : 1.0)));
  }

  const std::byte* Pool(kernels::WeightFormat format, float deviation) {
    std::vector<std::byte>& pool = pools_[{format, deviation}];
    if (pool.empty()) pool = DrawPool(format, deviation);
    return pool.data();
  }

  bool fp8_;
  bool tied_;
  int layers_;
  std::map<std::pair<kernels::WeightFormat, float>, std::vector<std::byte>> pools_;
};

}  // namespace

std::unique_ptr<Weights> Weights::Random(const ModelConfig& config) {
  return std::make_unique<RandomWeights>(config);
}

}  // namespace tandem::engine
