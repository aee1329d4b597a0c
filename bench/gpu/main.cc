// Times the CUDA kernels at DeepSeek-V3's sizes, and prints each as a share of the GPU's measured
// copy bandwidth and BF16 rate. With --small the sizes are tiny, for trying it on the emulated GPU.
//
//   gpu_kernels [--small]
#include <cstring>

#include "bench/gpu/workloads.h"

namespace tandem::bench {
namespace {

struct Limits {
  double bytes;
  double operations;
};

absl::Status Report(const Limits& limits, const std::string& name,
                    const absl::StatusOr<Timing>& timing, const char* target = "") {
  RETURN_IF_ERROR(Annotate(timing.status(), name));
  const double bytes = timing->bytes / timing->seconds;
  const double operations = timing->operations / timing->seconds;
  fmt::print("| {} | {:.1f} | {:.0f} | {:.0f}% | {:.0f} | {:.0f}% | {} |\n", name,
             timing->seconds * 1e6, bytes / 1e9, 100 * bytes / limits.bytes, operations / 1e12,
             100 * operations / limits.operations, target);
  std::fflush(stdout);
  return absl::OkStatus();
}

absl::Status RunAll(bool small) {
  using kernels::KvDtype, kernels::WeightFormat;
  const auto size = [small](int real, int tiny) { return small ? tiny : real; };
  ASSIGN_OR_RETURN(const auto gpu, kernels::cuda::GpuProperties::Read());
  ASSIGN_OR_RETURN(const Timing copy, TimeCopy(size(1 << 30, 1 << 20)));
  const int side = size(8192, 128);
  ASSIGN_OR_RETURN(const Timing square, TimeGemm("auto", WeightFormat::kBf16, side, side, side));
  const Limits limits{copy.bytes / copy.seconds, square.operations / square.seconds};
  fmt::print("{}: copy {:.0f} GB/s, read and written; BF16 GEMM {:.0f} TFLOPS\n\n", gpu.name,
             limits.bytes / 1e9, limits.operations / 1e12);
  fmt::print(
      "| kernel | µs | GB/s | of copy | TFLOPS | of BF16 | H100 target |\n"
      "|---|---|---|---|---|---|---|\n");

  const int batch = size(128, 2);
  const int context = size(4096, 64);
  for (const bool sm90 : {true, false}) {
    if (sm90 && gpu.capability != 90) continue;
    for (const KvDtype dtype : {KvDtype::kBf16, KvDtype::kFp8}) {
      for (const auto& [heads, tokens] : {std::pair(16, 1), {128, 1}, {128, 2}}) {
        RETURN_IF_ERROR(Report(limits,
                               fmt::format("MLA decode, sm{}, {} KV, {} heads × {}", sm90 ? 90 : 80,
                                           dtype == KvDtype::kFp8 ? "FP8" : "BF16", heads, tokens),
                               TimeMlaDecode(sm90, dtype, {batch, tokens, context, heads}),
                               sm90 ? (heads == 16 ? "2,400 GB/s" : "400 TFLOPS") : ""));
      }
    }
  }
  RETURN_IF_ERROR(Report(limits, "GQA decode, 32 heads on 8",
                         TimePagedAttention({batch, 1, context, 32}, 8, 128, 128)));
  RETURN_IF_ERROR(
      Report(limits, "MLA prefill, keys of 192",
             TimePagedAttention({1, context, 0, size(128, 2)}, size(128, 2), 192, 128)));
  const int hidden = size(7168, 128);
  for (const std::string isa : {"auto", "sm80"}) {
    for (const int rows : {size(64, 4), size(4096, 70)}) {
      const char* target = isa == "auto" && rows > 64 ? "1,100 TFLOPS" : "";
      RETURN_IF_ERROR(Report(limits, fmt::format("FP8 output projection, {}, {} rows", isa, rows),
                             TimeGemm(isa, WeightFormat::kFp8, rows, hidden, size(16384, 128)),
                             target));
      RETURN_IF_ERROR(Report(limits, fmt::format("FP8 experts, {}, 8 × {} rows", isa, rows),
                             TimeExperts(isa, 8, rows, hidden, size(2048, 128)), target));
    }
  }
  return Report(limits, "sampling, top-p", TimeSampling(batch, size(129280, 1000)));
}

}  // namespace
}  // namespace tandem::bench

int main(int count, char** arguments) {
  const bool small = count == 2 && std::strcmp(arguments[1], "--small") == 0;
  const absl::Status status = count > 1 && !small
                                  ? tandem::InvalidArgument("usage: gpu_kernels [--small]")
                                  : tandem::bench::RunAll(small);
  if (!status.ok()) fmt::print(stderr, "{}\n", tandem::Message(status));
  return status.ok() ? 0 : 1;
}
