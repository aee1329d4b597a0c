// What bounds the scratch memory of a device's operations. The memory plan counts by these too.
#pragma once

#include <cstddef>

namespace tandem::kernels {

// The most rows of logits that are sampled at a time.
inline constexpr int kGpuSampleRows = 512;
inline constexpr int kCpuSampleRows = 48;

// A GPU runs a dense GEMM on at most this many rows at a time.
inline constexpr int kGpuGemmRows = 4096;
// In a step with prompts, it runs MLA's absorbed form on at most this many rows at a time.
inline constexpr int kGpuAbsorbedRows = 512;
// It expands long contexts for a few heads at a time, within this many bytes of keys and values.
inline constexpr size_t kGpuExpandedBytes = size_t{256} << 20;

// A GPU's piece of scratch memory grows by a quarter more than is asked for, but by at most this.
inline constexpr size_t kGpuScratchSlackBytes = size_t{8} << 20;

}  // namespace tandem::kernels
