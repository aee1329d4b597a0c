#include "kernels/kv_format.h"

#include <fmt/core.h>

namespace tandem::kernels {

size_t KvFormat::head_bytes() const {
  if (mla) return kPageTokens * (fp8() ? sizeof(Fp8MlaRow) : kMlaHeadDim * SizeOf(dtype));
  return layout().elements() * SizeOf(dtype) + (fp8() ? sizeof(float) * 2 * kPageTokens : 0);
}

std::string KvFormat::Name() const {
  return fmt::format("{}-{}-{}x{}", mla ? "mla" : "gqa", fp8() ? "fp8" : "bf16", heads, head_dim);
}

}  // namespace tandem::kernels
