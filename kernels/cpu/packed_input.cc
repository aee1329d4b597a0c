#include "kernels/cpu/packed_input.h"

#include <algorithm>
#include <cstring>

namespace tandem::kernels::cpu {

PackedInput::PackedInput(const Isa& isa, WeightFormat panels, int rows, int size_k, Scratch& memory)
    : isa_(&isa), rows_(rows), size_k_(size_k), format_(FormatFor(isa, panels)) {
  row_bytes_ = RowBytes(format_);
  block_bytes_ = rows * row_bytes_;
  data_ = memory.Get<std::byte>(bytes());
}

void PackedInput::SetBlock(int row, int first, int count, const float* values) const {
  std::byte* const to = At(row, first);
  if (format_ == WeightFormat::kInt8) {
    isa_->to_int8(values, count, Side::kRows, *reinterpret_cast<IntegerBlock<int8_t>*>(to));
  } else if (format_ == WeightFormat::kInt16) {
    isa_->to_int16(values, count, Side::kRows, *reinterpret_cast<IntegerBlock<int16_t>*>(to));
  } else if (format_ == WeightFormat::kBf16) {
    isa_->narrow(values, count, reinterpret_cast<uint16_t*>(to));
  } else {
    std::memcpy(to, values, sizeof(float) * count);
  }
}

void PackedInput::SetPanel(int first, const float* values) const {
  std::byte* const to = At(0, first);
  if (format_ == WeightFormat::kBf16) {
    isa_->store_sums_bf16(values, rows_, reinterpret_cast<uint16_t*>(to), kBlockK);
  } else {
    isa_->store_sums(values, rows_, /*add=*/false, reinterpret_cast<float*>(to), kBlockK);
  }
}

void PackedInput::Set(int row, const float* values) const {
  for (int first = 0; first < size_k_; first += kBlockK) {
    SetBlock(row, first, std::min(kBlockK, size_k_ - first), values + first);
  }
  PadToPair(row);
}

void PackedInput::Set(int row, const uint16_t* values) const {
  for (int first = 0; first < size_k_; first += kBlockK) {
    const int count = std::min(kBlockK, size_k_ - first);
    if (format_ == WeightFormat::kBf16) {
      std::memcpy(At(row, first), values + first, sizeof(uint16_t) * count);
    } else if (format_ == WeightFormat::kF32) {
      isa_->widen(values + first, count, reinterpret_cast<float*>(At(row, first)));
    } else {
      alignas(64) float wide[kBlockK];
      isa_->widen(values + first, count, wide);
      SetBlock(row, first, count, wide);
    }
  }
  PadToPair(row);
}

// Quantizing to integers already pads.
void PackedInput::PadToPair(int row) const {
  if (size_k_ % 2 != 0 && !IsInteger(format_))
    std::memset(At(row, size_k_), 0, ValueBytes(format_));
}

}  // namespace tandem::kernels::cpu
