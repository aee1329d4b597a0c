#include "kernels/selfcheck.h"

#include "kernels/check/cases.h"
#include "kernels/reference/reference_device.h"

namespace tandem::kernels {
namespace {

using check::Shape;

struct Check {
  const char* kernel;
  check::Case run;
  Shape shape;
  double tolerance;
};

// These sizes fill no tile, panel or block evenly. Chunks of 40 rows and of 1 row take both paths
// of a GEMM.
constexpr Shape Gemm(WeightFormat format, Quantization quantization = Quantization::kNone) {
  return {.format = format,
          .tokens = 41,
          .chunk = 40,
          .size_k = 150,
          .size_n = 70,
          .quantization = quantization};
}

constexpr Shape Attention(KvDtype kv_dtype) {
  return {.tokens = 270, .kv_dtype = kv_dtype, .heads = 2, .head_dim = 32};
}

constexpr Shape Mla(KvDtype dtype, int prompt_length) {
  return {.format = ValueFormat(dtype),
          .tokens = 69,
          .kv_dtype = dtype,
          .heads = 2,
          .prompt_length = prompt_length};
}

constexpr Check kChecks[] = {
    {"embedding", check::RunEmbed, Gemm(WeightFormat::kBf16), check::kExactTolerance},
    {"rms norm", check::RunRmsNorm, Gemm(WeightFormat::kF32), check::kExactTolerance},
    {"gemm f32", check::RunLinear, Gemm(WeightFormat::kF32), check::kExactTolerance},
    {"gemm f16", check::RunLinear, Gemm(WeightFormat::kF16), check::kExactTolerance},
    {"gemm bf16", check::RunLinear, Gemm(WeightFormat::kBf16), check::kGemmTolerance},
    {"gemm fp8", check::RunLinear, Gemm(WeightFormat::kFp8), check::kGemmTolerance},
    {"gemm int16", check::RunLinear, Gemm(WeightFormat::kBf16, Quantization::kAllowInt16),
     check::kGemmTolerance},
    {"gemm int8", check::RunLinear, Gemm(WeightFormat::kBf16, Quantization::kInt8),
     check::kInt8Tolerance},
    {"mlp", check::RunMlp, Gemm(WeightFormat::kBf16), check::kChainTolerance},
    {"experts", check::RunMoe, Gemm(WeightFormat::kFp8), check::kChainTolerance},
    {"attention bf16", check::RunAttention, Attention(KvDtype::kBf16), check::kChainTolerance},
    {"attention fp8", check::RunAttention, Attention(KvDtype::kFp8), check::kChainTolerance},
    {"mla expanded", check::RunMla, Mla(KvDtype::kBf16, 69), check::kChainTolerance},
    {"mla absorbed", check::RunMla, Mla(KvDtype::kFp8, 0), check::kChainTolerance},
};

}  // namespace

absl::StatusOr<SelfCheckReport> SelfCheck(const std::string& device, const std::string& isa) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Device> checked, OpenDevice(device, isa, /*threads=*/0));
  const std::unique_ptr<Device> reference = MakeReferenceDevice(/*threads=*/1);
  SelfCheckReport report{checked->info().description};
  for (const Check& check : kChecks) {
    if (check.shape.quantization != Quantization::kNone && !checked->info().has_packed_formats)
      continue;
    ASSIGN_OR_RETURN(const auto actual, check.run(*checked, check.shape));
    RETURN_IF_ERROR(Annotate(checked->stream().Synchronize(), check.kernel));
    ASSIGN_OR_RETURN(const auto expected, check.run(*reference, check.shape));
    report.results.push_back(
        {check.kernel, check::RelativeError(actual, expected), check.tolerance});
  }
  return report;
}

}  // namespace tandem::kernels
