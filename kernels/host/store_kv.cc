#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/host/host_device.h"
#include "kernels/numbers.h"

namespace tandem::kernels {
namespace {

// The least power of two that brings `count` values within FP8's range, and at least 2^-13, as in
// FlashMLA.
float Fp8Scale(const float* values, int count) {
  float largest = 1e-4F * kFp8Max;
  for (int i = 0; i < count; ++i) largest = std::max(largest, std::abs(values[i]));
  int exponent = 0;
  const float fraction = std::frexp(largest / kFp8Max, &exponent);
  return std::ldexp(1.0F, fraction == 0.5F ? exponent - 1 : exponent);
}

template <typename T, typename Narrow>
void StoreHead(const HeadLayout& layout, bool is_value, int token, T* head, Narrow narrow) {
  for (int first = 0; first < layout.key_dim; first += kPanelWidth) {
    // In a loop of its own, which the compiler turns into vector code.
    T values[kPanelWidth];
    const ptrdiff_t count = std::min(kPanelWidth, layout.key_dim - first);
    for (int i = 0; i < count; ++i) values[i] = narrow(first + i);
    T* const out = head + (is_value ? layout.Value(token, first) : layout.Key(token, first));
    if (!is_value) {
      for (ptrdiff_t i = 0; i < count; i += 2) {
        std::memcpy(out + i * kPanelWidth, values + i, 2 * sizeof(T));
      }
    } else if (token % 2 == 0) {
      // GEMMs read tokens in pairs, so the second of a pair must not be NaN before it is written.
      for (ptrdiff_t i = 0; i < count; ++i) {
        out[2 * i] = values[i];
        out[2 * i + 1] = 0;
      }
    } else {
      for (ptrdiff_t i = 0; i < count; ++i) out[2 * i] = values[i];
    }
  }
}

}  // namespace

void HostDevice::StoreKv(const AttentionMetadata& batch, TensorView keys, TensorView values,
                         const KvLayer& kv) {
  const HeadLayout layout = kv.format.layout();
  const int dim = kv.format.head_dim;
  // One thread writes all of a head's values, since neighbouring tokens share words.
  pool_.ForEach(2 * kv.format.heads, int64_t{4} * keys.rows * dim, [&](int part) {
    const bool is_value = part >= kv.format.heads;
    const int head = part % kv.format.heads;
    const TensorView source = (is_value ? values : keys).Columns(head * dim, dim);
    for (int row = 0; row < source.rows; ++row) {
      const float* in = source[row];
      const int token = batch.slot_mapping[row] % kPageTokens;
      std::byte* stored = kv.Head(batch.slot_mapping[row] / kPageTokens, head);
      if (kv.format.dtype == KvDtype::kBf16) {
        StoreHead(layout, is_value, token, reinterpret_cast<uint16_t*>(stored),
                  [in](int i) { return FloatToBf16(in[i]); });
        continue;
      }
      const float scale = Fp8Scale(in, dim);
      auto* scales = reinterpret_cast<float*>(stored + layout.elements());
      scales[(is_value ? kPageTokens : 0) + token] = scale;
      StoreHead(layout, is_value, token, reinterpret_cast<uint8_t*>(stored),
                [in, inverse = 1 / scale](int i) { return FloatToFp8(in[i] * inverse); });
    }
  });
}

void HostDevice::StoreMlaKv(const AttentionMetadata& batch, TensorView latents, const KvLayer& kv) {
  pool_.ForEach(latents.rows, int64_t{4} * kMlaHeadDim, [&](int row) {
    const float* in = latents[row];
    const ptrdiff_t slot = batch.slot_mapping[row];
    if (kv.format.dtype == KvDtype::kBf16) {
      uint16_t* out = reinterpret_cast<uint16_t*>(kv.pages) + slot * kMlaHeadDim;
      std::transform(in, in + kMlaHeadDim, out, FloatToBf16);
      return;
    }
    Fp8MlaRow& out = reinterpret_cast<Fp8MlaRow*>(kv.pages)[slot];
    for (int first = 0; first < kKvLoraRank; first += kFp8BlockSize) {
      const float scale = Fp8Scale(in + first, kFp8BlockSize);
      out.scales[first / kFp8BlockSize] = scale;
      for (int i = first; i < first + kFp8BlockSize; ++i) out.latent[i] = FloatToFp8(in[i] / scale);
    }
    std::transform(in + kKvLoraRank, in + kMlaHeadDim, out.rope, FloatToBf16);
  });
}

}  // namespace tandem::kernels
