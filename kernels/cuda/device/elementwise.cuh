#pragma once

#include "kernels/cuda/args/elementwise.h"
#include "kernels/cuda/device/common.cuh"

namespace tandem::kernels::cuda {

TANDEM_KERNEL(Unstage) {
  const std::byte* in = p.staged + p.range[0];
  for (int i = BlockX() * Threads() + Thread(); i < p.range[1]; i += kUnstageBlocks * Threads()) {
    p.out[i] = in[i];
  }
}

TANDEM_KERNEL(ResolveTokenIds) {
  const int i = BlockX() * Threads() + Thread();
  if (i < *p.count && p.token_ids[i] < 0) p.token_ids[i] = p.sampled[~p.token_ids[i]];
}

TANDEM_KERNEL(Embed) {
  if (BlockX() >= *p.count) return;
  const int token = p.token_ids[BlockX()];
  const ptrdiff_t first = static_cast<ptrdiff_t>(token) * RoundUp(p.out.cols, kTileK);
  const Values wide{const_cast<std::byte*>(p.table.data), p.format == WeightFormat::kBf16};
  const int first_scale = token / kFp8BlockSize * CeilDiv(p.out.cols, kFp8BlockSize);
  for (int i = Thread(); i < p.out.cols; i += Threads()) {
    p.out[BlockX()][i] =
        p.format != WeightFormat::kFp8
            ? Read(wide, first + i)
            : FromBf16(Fp8PairToBf16(static_cast<uint8_t>(p.table.data[first + i]))) *
                  p.table.scales[first_scale + i / kFp8BlockSize];
  }
}

TANDEM_KERNEL(Gather) {
  if (BlockX() >= *p.count) return;
  const float* in = p.in[p.indices[BlockX()]];
  for (int i = Thread(); i < p.out.cols; i += Threads()) p.out[BlockX()][i] = in[i];
}

TANDEM_KERNEL(CopyBlocks) {
  const BlockCopy block = p.blocks[BlockX()];
  for (int at = 16 * Thread(); at < p.bytes; at += 16 * Threads()) {
    Store(p.to + block.to + at, Load<FourWords>(p.from + block.from + at));
  }
}

TANDEM_KERNEL(Scale) {
  if (BlockX() >= *p.count) return;
  for (int i = Thread(); i < p.tensor.cols; i += Threads()) p.tensor[BlockX()][i] *= p.factor;
}

TANDEM_KERNEL(RmsNorm) {
  if (BlockX() >= *p.count) return;
  const float* in = p.in[BlockX()];
  float squares = 0;
  for (int i = Thread(); i < p.in.cols; i += Threads()) squares += in[i] * in[i];
  const float factor = 1 / sqrtf(ReduceBlock(squares, Sum()) / p.in.cols + p.epsilon);
  for (int i = Thread(); i < p.in.cols; i += Threads()) {
    p.out[BlockX()][i] = in[i] * factor * p.weight[i];
  }
}

TANDEM_KERNEL(ComputeCosSin) {
  if (BlockX() >= *p.count) return;
  const int pairs = p.cos_sin_cache.cols / 2;
  for (int i = Thread(); i < pairs; i += Threads()) {
    const float angle = static_cast<float>(p.positions[BlockX()]) * p.inv_freq[i];
    p.cos_sin_cache[BlockX()][i] = cosf(angle) * p.mscale;
    p.cos_sin_cache[BlockX()][pairs + i] = sinf(angle) * p.mscale;
  }
}

TANDEM_KERNEL(ApplyRope) {
  if (BlockX() >= *p.count) return;
  const int pairs = p.cos_sin_cache.cols / 2;
  const float* cos_sin = p.cos_sin_cache[BlockX()];
  for (int i = Thread(); i < p.tensor.cols / p.head_dim * pairs; i += Threads()) {
    const int pair = i % pairs;
    float* first =
        p.tensor[BlockX()] + i / pairs * p.head_dim + p.offset + (p.interleaved ? 2 * pair : pair);
    float* second = first + (p.interleaved ? 1 : pairs);
    const float x = *first;
    const float y = *second;
    *first = x * cos_sin[pair] - y * cos_sin[pairs + pair];
    *second = y * cos_sin[pair] + x * cos_sin[pairs + pair];
  }
}

TANDEM_KERNEL(Convert) {
  if (BlockX() >= *p.count) return;
  for (int i = Thread(); i < p.heads * p.padded; i += Threads()) {
    const int head = p.heads == 1 ? 0 : i / p.padded;
    const int column = i - head * p.padded;
    const ptrdiff_t from = p.in.Index(BlockX(), head, column);
    const ptrdiff_t to = p.out.Index(BlockX(), head, column);
    float value = 0;
    if (column < p.cols) {
      value = Read(p.in, from);
      if (p.gate.data != nullptr) {
        const float gate = Read(p.gate, from);
        value *= gate / (1 + expf(-gate));
      }
      if (p.bias != nullptr) value += p.bias[column];
      if (p.add) value += Read(p.out, to);
    }
    Write(p.out, to, value);
  }
}

// A warp takes a block of values, four to a lane.
TANDEM_KERNEL(Quantize) {
  if (BlockX() >= *p.count) return;
  for (int block = Warp(); block < p.out.cols / kFp8BlockSize; block += Threads() / 32) {
    const int first = block * kFp8BlockSize + 4 * Lane();
    float values[4];
    float largest = 1e-4F;
    TANDEM_UNROLL
    for (int i = 0; i < 4; ++i) {
      values[i] = Read(p.in, p.in.Index(BlockX(), 0, first + i));
      largest = fmaxf(largest, fabsf(values[i]));
    }
    const float scale = ReduceLanes<32>(largest, Max()) / kFp8Max;
    const float factor = 1 / scale;
    const uint32_t low = PackFp8(values[0] * factor, values[1] * factor);
    const uint32_t high = PackFp8(values[2] * factor, values[3] * factor);
    Store(p.out[BlockX()] + first, low | high << 16);
    if (Lane() == 0) p.scales[BlockX() * p.row_step + block * p.block_step] = scale;
  }
}

}  // namespace tandem::kernels::cuda
