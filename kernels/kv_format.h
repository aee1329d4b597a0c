// The layout of a KV page. Pages cross links and go to disk as they are, so it is the same on every
// back end, and it never changes under one KvFormat::Name().
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "base/token.h"
#include "kernels/weight_format.h"

namespace tandem::kernels {

enum class KvDtype : uint8_t { kBf16, kFp8 };

constexpr size_t SizeOf(KvDtype dtype) { return dtype == KvDtype::kFp8 ? 1 : 2; }

// The format in which a GEMM reads a page's values. Their scales are the page's own.
constexpr WeightFormat ValueFormat(KvDtype dtype) {
  return dtype == KvDtype::kFp8 ? WeightFormat::kFp8 : WeightFormat::kBf16;
}

// A panel is a tile of a GEMM's right-hand side that is 32 wide along N. It is laid out as
// [K / 2, 32, 2], so that the values for two neighbouring k are side by side.
inline constexpr int kPanelWidth = 32;

constexpr size_t PanelIndex(int n, int k) {
  return (static_cast<size_t>(k / 2) * kPanelWidth + n) * 2 + k % 2;
}

// One head's part of a GQA page, in elements. The keys are two panels in which N runs over tokens.
// The values follow, as panels in which K runs over tokens. An FP8 page then has 64 FP32 scales for
// the keys, and 64 for the values.
struct HeadLayout {
  int key_dim = 0;
  int value_dim = 0;

  constexpr size_t Key(int token, int dim) const {
    return static_cast<size_t>(token / kPanelWidth) * kPanelWidth * key_dim +
           PanelIndex(token % kPanelWidth, dim);
  }
  constexpr size_t Value(int token, int dim) const {
    return static_cast<size_t>(key_dim + dim / kPanelWidth * kPanelWidth) * kPageTokens +
           PanelIndex(dim % kPanelWidth, token);
  }
  constexpr size_t elements() const { return Value(0, RoundUp(value_dim, kPanelWidth)); }
};

// An MLA page has a row for each of its 64 tokens. A BF16 row is the latent and then the RoPE key.
// An FP8 row is FlashMLA's: the latent in FP8, an FP32 scale for each 128 values of it, and the
// RoPE key in BF16.
inline constexpr int kKvLoraRank = 512;
inline constexpr int kQkRopeDim = 64;
inline constexpr int kMlaHeadDim = kKvLoraRank + kQkRopeDim;
inline constexpr int kMlaScales = kKvLoraRank / kFp8BlockSize;

struct Fp8MlaRow {
  uint8_t latent[kKvLoraRank];
  float scales[kMlaScales];
  uint16_t rope[kQkRopeDim];
};
static_assert(sizeof(Fp8MlaRow) == 656);

// FP8 scales are powers of two, so a scaled value is exact in BF16.
struct KvFormat {
  KvDtype dtype = KvDtype::kBf16;
  bool mla = false;
  // KV heads. MLA pages have one, of kMlaHeadDim.
  int heads = 0;
  int head_dim = 0;

  static KvFormat Gqa(KvDtype dtype, int heads, int head_dim) {
    return {dtype, false, heads, head_dim};
  }
  static KvFormat Mla(KvDtype dtype) { return {dtype, true, 1, kMlaHeadDim}; }

  bool fp8() const { return dtype == KvDtype::kFp8; }
  HeadLayout layout() const { return {head_dim, mla ? kKvLoraRank : head_dim}; }
  size_t head_bytes() const;
  size_t page_bytes() const { return heads * head_bytes(); }
  // Such as "gqa-bf16-8x64".
  std::string Name() const;
};

// One layer's KV cache in device memory, as [pages, heads, head_bytes].
struct KvLayer {
  KvFormat format;
  std::byte* pages = nullptr;

  std::byte* Head(int page, int head) const {
    return pages + (static_cast<size_t>(page) * format.heads + head) * format.head_bytes();
  }
};

}  // namespace tandem::kernels
