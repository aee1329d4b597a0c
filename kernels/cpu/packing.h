// Packs weights as panels of kPanelWidth rows, one after another, so that a GEMM reads them as one
// stream. The last panel is padded with zeros.
#pragma once

#include "kernels/cpu/isa.h"
#include "kernels/ops/linear.h"

namespace tandem::kernels::cpu {

constexpr int PanelCount(int rows) { return CeilDiv(rows, kPanelWidth); }

constexpr WeightFormat ChoosePackedFormat(const Isa& isa, WeightFormat stored,
                                          Quantization quantization) {
  if (quantization == Quantization::kInt8) return WeightFormat::kInt8;
  const bool int16 =
      quantization == Quantization::kAllowInt16 && stored == WeightFormat::kBf16 && !isa.bf16_rows;
  return int16 ? WeightFormat::kInt16 : stored;
}

// `packed` is the start of the whole matrix, in memory that was zero before its first packing. Each
// byte is only ever given its final value, so several processes may pack one matrix at once.
void PackPanel(const Isa& isa, const HostMatrix& matrix, WeightFormat format, int panel,
               std::byte* packed);

// One row's values, with their scales applied. The matrix is not in kInt16.
void UnpackRow(const Isa& isa, const Matrix& matrix, int row, float* out);

}  // namespace tandem::kernels::cpu
