// The inner loops, which are compiled once for each instruction set.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/packed_layout.h"

namespace tandem::kernels::cpu {

// c = scale × a · b, or c += that, for one panel and one block along K.
// a: [rows, size_k]; b: [size_k, kPanelWidth]; c: [rows, kPanelWidth]
struct BlockGemm {
  // `rows` rows of an Operand.
  const std::byte* a = nullptr;
  int rows = 0;
  const std::byte* b = nullptr;
  // It includes the padding.
  int size_k = 0;
  // Integer formats ignore it, since their blocks hold their own scales.
  float scale = 1;
  bool add = false;
  float* c = nullptr;
  ptrdiff_t c_stride = 0;
  // The next `b`, which is prefetched. It may point anywhere.
  const std::byte* next = nullptr;
};

// Softmax weights below 2 to this power count as 0. Multiplying them could give subnormal numbers,
// which are slow.
inline constexpr float kMinPower = -86;

struct SoftmaxTotals {
  // The weights were divided by two to this power.
  float largest;
  float sum;
};

enum class Side : uint8_t { kRows, kWeights };

struct Isa {
  // Instruction sets with the same name give the same bits.
  const char* name;
  // Whether BF16 and FP8 panels are multiplied with BF16 rows.
  bool bf16_rows;
  void (*gemm[kNumWeightFormats])(const BlockGemm& gemm);

  // These quantize at most kBlockK values, and pad the block with zeros.
  void (*to_int16)(const float* in, int count, Side side, IntegerBlock<int16_t>& out);
  void (*to_int8)(const float* in, int count, Side side, IntegerBlock<int8_t>& out);
  // Transforms kHadamardSize values. Doing so twice multiplies them by their number.
  void (*hadamard)(float* values);

  void (*narrow)(const float* in, int count, uint16_t* out);
  void (*widen)(const uint16_t* in, int count, float* out);
  void (*widen_latent)(const Fp8MlaRow& in, uint16_t* out);
  void (*rms_norm)(const float* in, const float* weight, float epsilon, int count, float* out);

  // These store [rows, kPanelWidth] accumulators into rows that are `stride` values apart.
  void (*store_sums)(const float* sums, int rows, bool add, float* out, ptrdiff_t stride);
  void (*store_sums_bf16)(const float* sums, int rows, uint16_t* out, ptrdiff_t stride);

  // From here on, counts are multiples of 16, except for `visible`.

  // values = silu(gate) ⊙ values.
  void (*silu_mul)(const float* gate, int count, float* values);
  // y = y_factor · y + x_factor · x.
  void (*mix)(float y_factor, float x_factor, const float* x, int count, float* y);
  // Replaces the first `visible` scores with exp(scale · score) / 2^largest, and those after them
  // with 0, up to a multiple of 64.
  SoftmaxTotals (*softmax)(float scale, int visible, float* scores);

  // These write the keys or values of 32 tokens, given as BF16 rows, in the panels of HeadLayout.
  // Rows are read up to the next multiple of 32 values.
  void (*key_panel)(const uint16_t* rows, ptrdiff_t stride, int key_dim, uint16_t* panel);
  void (*value_panels)(const uint16_t* rows, ptrdiff_t stride, int value_dim, uint16_t* first);

  // Runs `rounds` rounds of independent multiply-adds, for measuring the processor's limit, and
  // returns the operations that they stand for.
  double (*multiply_add_peak[kNumWeightFormats])(int64_t rounds);
};

extern const Isa kAvx2;
extern const Isa kAvx2Vnni;
extern const Isa kAvx512;
extern const Isa kAvx512Vnni;
extern const Isa kAvx512Bf16;

}  // namespace tandem::kernels::cpu
