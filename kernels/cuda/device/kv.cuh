#pragma once

#include "kernels/cuda/args/kv.h"
#include "kernels/cuda/device/common.cuh"

namespace tandem::kernels::cuda {

// The least power of two that brings `count` values within FP8's range, as on the CPU. The whole
// warp must call it.
TANDEM_DEVICE float Fp8Scale(const float* values, int count) {
  float largest = 1e-4F * kFp8Max;
  for (int i = Lane(); i < count; i += 32) largest = fmaxf(largest, fabsf(values[i]));
  const auto bits = BitCast<uint32_t>(ReduceLanes<32>(largest, Max()) / kFp8Max);
  return BitCast<float>((bits + 0x7FFFFFU) & 0x7F800000U);
}

// A warp takes one head's key or value.
TANDEM_KERNEL(StoreKv) {
  if (BlockX() >= *p.count) return;
  const HeadLayout layout = p.pages.layout;
  const int slot = p.slot_mapping[BlockX()];
  const int token = slot % kPageTokens;
  for (int part = Warp(); part < 2 * p.pages.heads; part += Threads() / 32) {
    const bool is_value = part % 2 != 0;
    const float* in = (is_value ? p.values : p.keys)[BlockX()] + part / 2 * layout.key_dim;
    std::byte* head = p.pages.Head(slot / kPageTokens, part / 2);
    const float scale = p.fp8 ? Fp8Scale(in, layout.key_dim) : 1;
    if (p.fp8 && Lane() == 0) {
      Store(head + layout.elements() + 4 * ((is_value ? kPageTokens : 0) + token), scale);
    }
    const auto store = [&](size_t index, float value) {
      if (p.fp8) return Store(head + index, static_cast<uint8_t>(PackFp8(value / scale, 0)));
      Store(head + 2 * index, ToBf16(value));
    };
    // A CPU worker reads values in pairs of tokens, so the second must be a number even before it
    // is written. If it is in this batch, it is the next row.
    const bool alone =
        token % 2 == 0 && (BlockX() + 1 == *p.count || p.slot_mapping[BlockX() + 1] != slot + 1);
    for (int dim = Lane(); dim < layout.key_dim; dim += 32) {
      store(is_value ? layout.Value(token, dim) : layout.Key(token, dim), in[dim]);
      if (is_value && alone) store(layout.Value(token + 1, dim), 0);
    }
  }
}

// Each of the four warps takes 128 values of the latent.
TANDEM_KERNEL(StoreMlaKv) {
  if (BlockX() >= *p.count) return;
  const float* in = p.rows[BlockX()];
  const ptrdiff_t slot = p.slot_mapping[BlockX()];
  if (!p.fp8) {
    uint16_t* out = reinterpret_cast<uint16_t*>(p.pages) + slot * kMlaHeadDim;
    for (int i = Thread(); i < kMlaHeadDim; i += Threads()) out[i] = ToBf16(in[i]);
    return;
  }
  Fp8MlaRow& out = reinterpret_cast<Fp8MlaRow*>(p.pages)[slot];
  const int first = Warp() * kFp8BlockSize;
  const float scale = Fp8Scale(in + first, kFp8BlockSize);
  if (Lane() == 0) out.scales[Warp()] = scale;
  for (int i = first + 2 * Lane(); i < first + kFp8BlockSize; i += 64) {
    Store(out.latent + i, PackFp8(in[i] / scale, in[i + 1] / scale));
  }
  if (Thread() < kQkRopeDim) out.rope[Thread()] = ToBf16(in[kKvLoraRank + Thread()]);
}

// Eight values of a latent. The scale is a power of two, so they are exact.
TANDEM_DEVICE FourWords WidenEight(TwoWords codes, float scale) {
  const uint32_t scales = PickBytes(BitCast<uint32_t>(scale), 0x3232);
  FourWords wide;
  TANDEM_UNROLL
  for (int i = 0; i < 4; ++i) {
    wide.word[i] = MultiplyBf16(Fp8PairToBf16(codes.word[i / 2], i % 2 != 0), scales);
  }
  return wide;
}

TANDEM_KERNEL(ReadLatents) {
  constexpr int kPageValues = kPageTokens * kMlaHeadDim;
  const ptrdiff_t page = p.block_table[BlockX()];
  uint16_t* out = p.rows + static_cast<ptrdiff_t>(BlockX()) * kPageValues;
  for (int i = 8 * Thread(); i < kPageValues; i += 8 * Threads()) {
    if (!p.fp8) {
      Store(out + i, Load<FourWords>(p.pages + 2 * (page * kPageValues + i)));
      continue;
    }
    const Fp8MlaRow& row =
        reinterpret_cast<const Fp8MlaRow*>(p.pages)[page * kPageTokens + i / kMlaHeadDim];
    const int dim = i % kMlaHeadDim;
    Store(out + i, dim < kKvLoraRank ? WidenEight(Load<TwoWords>(row.latent + dim),
                                                  row.scales[dim / kFp8BlockSize])
                                     : Load<FourWords>(row.rope + dim - kKvLoraRank));
  }
}

// Threads follow the page's own order, so that their stores are neighbours.
TANDEM_KERNEL(PackHeads) {
  const HeadLayout layout = p.pages.layout;
  const int first = BlockX() * kPageTokens;
  auto* out = reinterpret_cast<uint16_t*>(p.pages.Head(BlockX(), BlockY()));
  const auto read = [](const Values& from, int token, int dim) {
    return static_cast<const uint16_t*>(from.data)[from.Index(token, BlockY(), dim)];
  };
  for (int i = Thread(); i < kPageTokens * layout.key_dim; i += Threads()) {
    const int panel = i / (kPanelWidth * layout.key_dim);
    const int token = first + panel * kPanelWidth + i / 2 % kPanelWidth;
    const int dim = i / (2 * kPanelWidth) * 2 - panel * layout.key_dim + i % 2;
    const uint16_t* rope = p.latents + static_cast<ptrdiff_t>(token) * kMlaHeadDim + kKvLoraRank;
    if (dim < p.nope_dim) {
      out[i] = read(p.keys, token, dim);
    } else {
      out[i] = dim < p.nope_dim + kQkRopeDim ? rope[dim - p.nope_dim] : 0;
    }
  }
  out += layout.Value(0, 0);
  for (int i = Thread(); i < kPageTokens * RoundUp(layout.value_dim, kPanelWidth); i += Threads()) {
    const int token = first + i / (2 * kPanelWidth) * 2 % kPageTokens + i % 2;
    const int dim = i / (kPageTokens * kPanelWidth) * kPanelWidth + i / 2 % kPanelWidth;
    out[i] = dim < layout.value_dim ? read(p.values, token, dim) : 0;
  }
}

}  // namespace tandem::kernels::cuda
