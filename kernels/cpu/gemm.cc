#include "kernels/cpu/gemm.h"

#include <algorithm>

#include "base/progress.h"
#include "kernels/cpu/packing.h"

namespace tandem::kernels::cpu {
namespace {

// Activations larger than this do not stay in the L2 cache, so each block of them is used for
// several panels before the next block is read.
constexpr size_t kCachedRowBytes = size_t{384} << 10;
constexpr int kPanelsForUncachedRows = 4;
// With few rows, many panels of the up projection run before those of the gate, since memory serves
// one stream faster than two. This bounds their accumulators.
constexpr int kMaxSums = 4096;

// With few rows a GEMM is bound by memory. AMD's cores are then faster without software prefetch,
// while Intel's hardware prefetcher stops at the end of each page.
bool ShouldPrefetch(int rows) { return rows > 4 || !__builtin_cpu_is("amd"); }

void StoreFloats(const Isa& isa, const float* sums, bool add, TensorView out) {
  if (out.cols == kPanelWidth) return isa.store_sums(sums, out.rows, add, out.data, out.stride);
  for (int row = 0; row < out.rows; ++row, sums += kPanelWidth) {
    float* __restrict to = out[row];
    for (int i = 0; i < out.cols; ++i) to[i] = add ? to[i] + sums[i] : sums[i];
  }
}

void AddBias(const float* bias, TensorView out) {
  for (int row = 0; row < out.rows; ++row) {
    float* __restrict to = out[row];
    for (int i = 0; i < out.cols; ++i) to[i] += bias[i];
  }
}

}  // namespace

void GemmRunner::Run(std::span<const Gemm> gemms) {
  int panels = 0;
  for (const Gemm& gemm : gemms) panels += PanelCount(gemm.weights->rows);
  // With too few panels to keep the threads even, the rows are shared out as well.
  const int max_rows = panels >= 16 * pool_.size() ? 528 : 132;
  slices_.clear();
  int count = 0;
  for (const Gemm& gemm : gemms) {
    for (int row = 0, left = CeilDiv(gemm.in.rows(), max_rows); left > 0; --left) {
      const int rows = (gemm.in.rows() - row) / left;
      slices_.push_back({&gemm, row, rows, count});
      row += rows;
      count += PanelCount(gemm.weights->rows);
    }
  }
  pool_.For(count, count, [this](int begin, int end, int thread) {
    const auto starts_by = [begin](const RowSlice& slice) { return slice.first_index <= begin; };
    auto slice = std::partition_point(slices_.begin(), slices_.end(), starts_by) - 1;
    for (; slice != slices_.end() && slice->first_index < end; ++slice) {
      RunPanels(*slice, std::max(0, begin - slice->first_index),
                std::min(PanelCount(slice->gemm->weights->rows), end - slice->first_index), thread);
    }
  });
}

void GemmRunner::RunOn(int thread, const Gemm& gemm) {
  RunPanels({&gemm, 0, gemm.in.rows(), 0}, 0, PanelCount(gemm.weights->rows), thread);
}

void GemmRunner::RunPanels(const RowSlice& slice, int begin, int end, int thread) {
  const Gemm& gemm = *slice.gemm;
  const PackedInput in = gemm.in.Slice(slice.first_row, slice.rows);
  const int parts = gemm.gate != nullptr ? 2 : 1;
  const int size = slice.rows * kPanelWidth;
  const bool cached = in.bytes() <= kCachedRowBytes;
  const int together =
      cached ? std::max(1, kMaxSums / (size * parts)) : kPanelsForUncachedRows / parts;
  auto* const sums = sums_[thread].Get<float>(size * parts * together);
  const int size_k = gemm.weights->cols;
  const int k_together = cached ? size_k : kBlockK;
  for (int first = begin; first < end; first += together) {
    NoteProgress();
    const int count = std::min(together, end - first);
    for (int from = 0; from < size_k; from += k_together) {
      for (int part = 0; part < parts; ++part) {
        const Matrix& weights = part == 0 ? *gemm.weights : *gemm.gate;
        for (int i = 0; i < count; ++i) {
          for (int k_index = from; k_index < from + k_together; k_index += kBlockK) {
            AddBlock(in, weights, first + i, k_index, sums + (i * parts + part) * size);
          }
        }
      }
    }
    for (int i = 0; i < count; ++i) {
      float* values = sums + i * parts * size;
      if (parts == 2) isa_.silu_mul(values + size, size, values);
      StorePanel(slice, first + i, values);
    }
  }
}

void GemmRunner::AddBlock(const PackedInput& in, const Matrix& weights, int panel, int k_index,
                          float* sums) const {
  const WeightFormat format = weights.format;
  const std::byte* block =
      weights.data + PanelBytes(format, weights.cols) * panel + PanelBytes(format, k_index);
  const int scale =
      InfoOf(WeightFormat::kFp8).ScaleIndex(panel * kPanelWidth, k_index, weights.cols);
  isa_.gemm[static_cast<int>(format)]({
      .a = in.At(0, k_index),
      .rows = in.rows(),
      .b = block,
      .size_k = PaddedK(format, std::min(kBlockK, weights.cols - k_index)),
      .scale = format == WeightFormat::kFp8 ? weights.f32_scales()[scale] : 1,
      .add = k_index > 0,
      .c = sums,
      .c_stride = kPanelWidth,
      .next = ShouldPrefetch(in.rows()) ? block + PanelBytes(format, kBlockK) : block,
  });
}

void GemmRunner::StorePanel(const RowSlice& slice, int panel, const float* sums) const {
  const Gemm& gemm = *slice.gemm;
  const int first = panel * kPanelWidth;
  const int width = std::min(kPanelWidth, gemm.weights->rows - first);
  if (const auto* sink = std::get_if<FloatSink>(&gemm.out)) {
    const TensorView out = sink->rows.Slice(slice.first_row, slice.rows).Columns(first, width);
    StoreFloats(isa_, sums, sink->add, out);
    if (sink->bias != nullptr) AddBias(sink->bias + first, out);
    return;
  }
  if (const auto* packed = std::get_if<PackedInput>(&gemm.out)) {
    // The panel's padding gives zeros, which in turn pad the next GEMM's input.
    return packed->Slice(slice.first_row, slice.rows).SetPanel(first, sums);
  }
  const Bf16TensorView out = std::get<Bf16TensorView>(gemm.out).Slice(slice.first_row, slice.rows);
  if (width == kPanelWidth)
    return isa_.store_sums_bf16(sums, out.rows, out.data + first, out.stride);
  for (int row = 0; row < out.rows; ++row, sums += kPanelWidth) {
    isa_.narrow(sums, width, out[row] + first);
  }
}

}  // namespace tandem::kernels::cpu
