#include "kernels/check/inputs.h"

#include <cmath>
#include <cstring>

#include "kernels/numbers.h"

namespace tandem::kernels::check {
namespace {

// The bits of `value` in `format`. F16 is cut off rather than rounded, which serves as well here.
uint32_t Encode(WeightFormat format, float value) {
  switch (format) {
    case WeightFormat::kF32:
      return std::bit_cast<uint32_t>(value);
    case WeightFormat::kF16:
      return (value < 0 ? 0x8000U : 0) | std::bit_cast<uint32_t>(std::abs(value) * 0x1p-112F) >> 13;
    case WeightFormat::kBf16:
      return FloatToBf16(value);
    case WeightFormat::kFp8:
      return FloatToFp8(value);
    case WeightFormat::kInt16:
    case WeightFormat::kInt8:
      break;
  }
  return 0;
}

}  // namespace

float Inputs::Uniform(float limit) {
  return static_cast<float>(static_cast<int32_t>(random_())) * 0x1p-31F * limit;
}

absl::StatusOr<TensorView> Inputs::RandomTensor(int rows, int cols) {
  std::vector<float> values(static_cast<size_t>(rows) * cols);
  for (float& value : values) value = Uniform(2);
  ASSIGN_OR_RETURN(const auto copy, CopyToDevice<float>(device_, values));
  return TensorView{copy.data(), rows, cols, cols};
}

Inputs::HostWeights Inputs::RandomWeights(WeightFormat format, int rows, int cols) {
  const float limit = std::sqrt(3 / static_cast<float>(cols));
  const HostMatrix shape{format, rows, cols};
  const size_t value_size = shape.info().BytesFor(1);
  std::vector<std::byte> bytes(shape.value_bytes());
  for (size_t at = 0; at < bytes.size(); at += value_size) {
    const uint32_t bits = Encode(format, Uniform(format == WeightFormat::kFp8 ? kFp8Max : limit));
    std::memcpy(&bytes[at], &bits, value_size);
  }
  // Scales are drawn for every format, so that what is drawn next does not depend on it.
  std::vector<float> scales(static_cast<size_t>(CeilDiv(rows, kFp8BlockSize)) *
                            CeilDiv(cols, kFp8BlockSize));
  for (float& scale : scales) scale = (1 + Uniform(0.5F)) * limit / kFp8Max;
  return {std::move(bytes), std::move(scales)};
}

absl::StatusOr<Matrix> Inputs::RandomMatrix(WeightFormat format, int rows, int cols) {
  const HostWeights weights = RandomWeights(format, rows, cols);
  return Pack({format, rows, cols, weights.bytes.data(), weights.scales.data()});
}

absl::StatusOr<MlaHeadWeights> Inputs::RandomMlaHead(WeightFormat format, int dim) {
  const auto [key, scales] = RandomWeights(format, dim, kKvLoraRank);
  const HostMatrix w_uk{format, dim, kKvLoraRank, key.data(), scales.data()};
  MlaHeadWeights head;
  ASSIGN_OR_RETURN(head.w_uk, Pack(w_uk));
  ASSIGN_OR_RETURN(head.w_uk_t, Pack(Transpose(w_uk).view()));
  ASSIGN_OR_RETURN(head.w_uv, RandomMatrix(format, dim, kKvLoraRank));
  return head;
}

absl::StatusOr<Mlp> Inputs::RandomMlp(WeightFormat format, int width, int hidden) {
  Mlp mlp;
  ASSIGN_OR_RETURN(mlp.gate, RandomMatrix(format, hidden, width));
  ASSIGN_OR_RETURN(mlp.up, RandomMatrix(format, hidden, width));
  ASSIGN_OR_RETURN(mlp.down, RandomMatrix(format, width, hidden));
  return mlp;
}

absl::StatusOr<KvLayer> Inputs::PoisonedKv(const KvFormat& format, int pages) {
  const std::vector<std::byte> poison(format.page_bytes() * pages, std::byte{0xFF});
  ASSIGN_OR_RETURN(const auto copy, CopyToDevice<std::byte>(device_, poison));
  return KvLayer{format, copy.data()};
}

}  // namespace tandem::kernels::check
