// The GEMM micro-kernel: some rows times one block of a panel. Each n has a vector lane of its own
// and walks K in order, so the result does not depend on how the rows are tiled.
#pragma once

#include "kernels/cpu/simd/panels.h"

namespace tandem::kernels::cpu {

template <typename S, WeightFormat kFormat>
struct GemmKernel {
  using V = Vectors<S>;
  using P = Panel<S, kFormat>;
  using Floats = typename S::Floats;

  static void Run(const BlockGemm& gemm) {
    const int tiles = (gemm.rows + P::kTileRows - 1) / P::kTileRows;
    if constexpr (kFormat != P::kPlainFormat) {
      if (tiles > (kFormat == WeightFormat::kFp8 ? 1 : 3)) return WidenAndRun(gemm, tiles);
    }
    if constexpr (P::kInteger) {
      __builtin_prefetch(gemm.next);
      __builtin_prefetch(gemm.next + 64);
    }
    RunTiles(gemm, gemm.b + kScaleBytes, tiles, P::kStepBytes);
  }

  // Splits the rows evenly. The tiles share the work of fetching the next block, which takes
  // `next_step_bytes` for each step.
  static void RunTiles(const BlockGemm& gemm, const std::byte* b, int tiles, int next_step_bytes) {
    const std::byte* next = gemm.next + kScaleBytes;
    if (tiles == 1) {
      return kTiles.run[gemm.rows - 1](gemm, 0, b, next, next_step_bytes);
    }
    const int stride = (next_step_bytes + tiles - 1) / tiles;
    const int least = gemm.rows / tiles;
    const int larger = gemm.rows % tiles;
    for (int tile = 0, row = 0; tile < tiles; ++tile) {
      const int rows = tile < larger ? least + 1 : least;
      kTiles.run[rows - 1](gemm, row, b, next, stride);
      row += rows;
      next += stride * Steps(gemm);
    }
  }

 private:
  static constexpr ptrdiff_t kRowBytes = RowBytes(P::kPlainFormat);
  static constexpr ptrdiff_t kScaleBytes = ScaleBytes(kFormat);
  static constexpr int kPanelVectors = kPanelWidth / S::kLanes;
  using Block = IntegerBlock<std::conditional_t<kFormat == WeightFormat::kInt8, int8_t, int16_t>>;

  static ptrdiff_t Steps(const BlockGemm& gemm) {
    return static_cast<unsigned>(gemm.size_k) / P::kStepK;
  }

  [[gnu::noinline]] static void WidenAndRun(BlockGemm gemm, int tiles) {
    Floats plain[kBlockK / 2 * P::kPasses * kPanelVectors];
    Floats* out = plain;
    const std::byte* b = gemm.b;
    for (ptrdiff_t step = Steps(gemm); step > 0; --step, b += P::kStepBytes) {
#pragma GCC unroll 2
      for (int pass = 0; pass < P::kPasses; ++pass) {
#pragma GCC unroll 2
        for (int v = 0; v < kPanelVectors; v += 2, out += 2) P::Read(b, pass, v * S::kLanes, out);
      }
    }
    gemm.scale *= P::kFactor;
    GemmKernel<S, P::kPlainFormat>::RunTiles(gemm, reinterpret_cast<const std::byte*>(plain), tiles,
                                             P::kStepBytes);
  }

  template <int kRows>
  static void Tile(const BlockGemm& gemm, int row, const std::byte* b, const std::byte* next,
                   int next_stride) {
    // Few rows leave registers for the panel's whole width, and need it to hide latency.
    constexpr int kVectors = kRows <= 2 ? kPanelVectors : 2;
    const std::byte* const rows = gemm.a + row * kRowBytes;
    const std::byte* const end = b + Steps(gemm) * P::kStepBytes;
#pragma GCC unroll 2
    for (int first = 0; first < kPanelWidth; first += kVectors * S::kLanes) {
      Floats sums[kRows][kVectors];
      Start(rows, sums);
      const std::byte* a = rows;
      for (const std::byte* step = b; step != end; step += P::kStepBytes) {
        // A tile of two halves fetches one line in each.
        if (first == 0) __builtin_prefetch(next);
        if (P::kStepBytes > 64 && first + kVectors * S::kLanes == kPanelWidth) {
          __builtin_prefetch(next + 64);
        }
        next += next_stride;
#pragma GCC unroll 2
        for (int pass = 0; pass < P::kPasses; ++pass, a += 4) AddStep(a, step, pass, first, sums);
      }
      next -= next_stride * Steps(gemm);
      Finish(gemm, row, first, sums);
    }
  }

  template <int kRows, int kVectors>
  [[gnu::always_inline]] static void Start(const std::byte* rows, Floats (&sums)[kRows][kVectors]) {
#pragma GCC unroll 16
    for (int r = 0; r < kRows; ++r) {
      Floats start{};
      if constexpr (kFormat == WeightFormat::kInt8) {
        start = Word(rows + r * kRowBytes + offsetof(Block, start));
      }
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[r][v] = start;
    }
  }

  template <int kRows, int kVectors>
  [[gnu::always_inline]] static void AddStep(const std::byte* a, const std::byte* step, int pass,
                                             int first, Floats (&sums)[kRows][kVectors]) {
    Floats weights[kVectors];
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; v += 2) P::Read(step, pass, first + v * S::kLanes, weights + v);
#pragma GCC unroll 16
    for (int r = 0; r < kRows; ++r) {
      const Floats x = Word(a + r * kRowBytes);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[r][v] = P::MultiplyAdd(x, weights[v], sums[r][v]);
    }
  }

  template <int kRows, int kVectors>
  [[gnu::always_inline]] static void Finish(const BlockGemm& gemm, int row, int first,
                                            const Floats (&sums)[kRows][kVectors]) {
    // Read only now, since a tile has no register to keep it in.
    const float scale = gemm.scale * P::kFactor;
    const bool add = gemm.add;
    const ptrdiff_t stride = gemm.c_stride;
    const std::byte* const a = gemm.a + row * kRowBytes;
    const std::byte* const scales = gemm.b + sizeof(float) * first;
    float* c = gemm.c + row * stride + first;
#pragma GCC unroll 16
    for (int r = 0; r < kRows; ++r, c += stride) {
#pragma GCC unroll 4
      for (ptrdiff_t v = 0; v < kVectors; ++v) {
        Floats sum = sums[r][v];
        Floats factor = S::Broadcast(scale);
        if constexpr (P::kInteger) {
          sum = __builtin_convertvector(std::bit_cast<typename S::Ints>(sum), Floats);
          factor = Word(a + r * kRowBytes + offsetof(Block, scale)) *
                   V::Load(scales + sizeof(Floats) * v);
        }
        float* out = c + v * S::kLanes;
        V::Store(out, S::Fma(sum, factor, add ? V::Load(out) : Floats{}));
      }
    }
  }

  // The 32 bits at `from`, in every lane.
  [[gnu::always_inline]] static Floats Word(const std::byte* from) {
    return S::Broadcast(V::template Load<float>(from));
  }

  struct TileTable {
    decltype(&Tile<1>) run[P::kTileRows];
  };

  template <int... kI>
  static constexpr TileTable MakeTiles(std::integer_sequence<int, kI...> /*rows*/) {
    return {{&Tile<kI + 1>...}};
  }

  static constexpr TileTable kTiles = MakeTiles(std::make_integer_sequence<int, P::kTileRows>{});
};

}  // namespace tandem::kernels::cpu
