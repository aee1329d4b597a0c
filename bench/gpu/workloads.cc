#include "bench/gpu/workloads.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "base/stopwatch.h"
#include "kernels/check/inputs.h"
#include "kernels/cuda/host/attention.h"
#include "kernels/numbers.h"

namespace tandem::bench {
namespace {

using kernels::TensorView;
using kernels::WeightFormat;
using kernels::check::Inputs;
namespace cuda = kernels::cuda;

// Each timing covers enough calls that the wait at its end counts for little.
template <typename Call>
absl::StatusOr<Timing> Time(kernels::Stream& stream, double bytes, double operations, Call call) {
  std::vector<double> seconds;
  for (int calls = 1; seconds.size() < 7;) {
    const Stopwatch watch;
    for (int i = 0; i < calls; ++i) call();
    RETURN_IF_ERROR(stream.Synchronize());
    seconds.push_back(watch.seconds() / calls);
    calls = static_cast<int>(std::clamp(0.02 / seconds.back(), 1.0, 200.0));
  }
  std::sort(seconds.begin() + 2, seconds.end());
  return Timing{seconds[4], bytes, operations};
}

// For kernels below the Device interface. The device holds their memory.
struct Bench {
  static absl::StatusOr<Bench> Open() {
    Bench bench;
    ASSIGN_OR_RETURN(bench.device, kernels::OpenDevice("cuda", "sm80", 0));
    ASSIGN_OR_RETURN(bench.gpu, cuda::Gpu::Open());
    ASSIGN_OR_RETURN(bench.stream, cuda::CudaStream::Open(*bench.gpu));
    return bench;
  }

  std::unique_ptr<kernels::Device> device;
  std::unique_ptr<cuda::Gpu> gpu;
  std::unique_ptr<cuda::CudaStream> stream;
};

// `bytes` of device memory, with `pattern` over and over.
absl::StatusOr<std::byte*> Repeated(kernels::Device& device, std::span<const std::byte> pattern,
                                    size_t bytes) {
  ASSIGN_OR_RETURN(const auto memory, device.memory().Allocate(bytes));
  for (size_t at = 0; at < bytes; at += pattern.size()) {
    device.stream().Upload(pattern.first(std::min(pattern.size(), bytes - at)), &memory[at]);
  }
  RETURN_IF_ERROR(device.stream().Synchronize());
  return memory.data();
}

// Random values matter, since they draw more power than zeros do.
absl::StatusOr<cuda::Values> RandomBf16(kernels::Device& device, size_t count, int stride,
                                        int step) {
  std::vector<uint16_t> values(std::min<size_t>(count, 1 << 20));
  std::minstd_rand random(1);
  for (uint16_t& value : values)
    value = kernels::FloatToBf16(std::normal_distribution<float>()(random));
  ASSIGN_OR_RETURN(std::byte * data, Repeated(device, std::as_bytes(std::span(values)), 2 * count));
  return cuda::Values{data, true, stride, step};
}

absl::StatusOr<std::byte*> RandomFp8Latents(kernels::Device& device, size_t bytes) {
  std::vector<kernels::Fp8MlaRow> rows(2048);
  std::minstd_rand random(1);
  std::normal_distribution<float> normal;
  for (kernels::Fp8MlaRow& row : rows) {
    for (uint8_t& code : row.latent) code = kernels::FloatToFp8(64 * normal(random));
    for (uint16_t& value : row.rope) value = kernels::FloatToBf16(normal(random));
    std::ranges::fill(row.scales, 1.0F / 64);
  }
  return Repeated(device, std::as_bytes(std::span(rows)), bytes);
}

struct Contexts {
  explicit Contexts(const AttentionLoad& load) {
    for (int i = 0; i < load.sequences; ++i) {
      const int start = load.context / 2 + i * load.context / load.sequences;
      sequences.push_back({i * load.tokens, load.tokens, start, 0, pages});
      pages += PagesFor(start + load.tokens);
      tokens += start + load.tokens;
      pairs += load.tokens * (start + (load.tokens + 1) / 2.0);
    }
  }

  std::vector<kernels::SequenceInfo> sequences;
  int pages = 0;
  double tokens = 0;
  // Of a query token and a token that it sees.
  double pairs = 0;
};

// `pages.data` is made here.
template <typename Run>
absl::StatusOr<Timing> TimeAttention(const AttentionLoad& load, cuda::HeadPages pages, bool fp8,
                                     Run run) {
  ASSIGN_OR_RETURN(const Bench bench, Bench::Open());
  const Contexts contexts(load);
  const size_t page_bytes = static_cast<size_t>(pages.heads) * pages.head_bytes;
  if (fp8) {
    ASSIGN_OR_RETURN(pages.data, RandomFp8Latents(*bench.device, page_bytes * contexts.pages));
  } else {
    ASSIGN_OR_RETURN(const auto values,
                     RandomBf16(*bench.device, page_bytes * contexts.pages / 2, 0, 0));
    pages.data = static_cast<std::byte*>(values.data);
  }
  const auto [key_dim, value_dim] = pages.layout;
  const size_t rows = static_cast<size_t>(load.sequences) * load.tokens * load.heads;
  ASSIGN_OR_RETURN(const auto queries,
                   RandomBf16(*bench.device, rows * key_dim, load.heads * key_dim, key_dim));
  ASSIGN_OR_RETURN(const auto out,
                   RandomBf16(*bench.device, rows * value_dim, load.heads * value_dim, value_dim));
  cuda::Attention attention(*bench.stream);
  const cuda::AttentionCall call{contexts.sequences,
                                 nullptr,
                                 pages,
                                 fp8,
                                 load.heads / pages.heads,
                                 0.1F,
                                 queries,
                                 key_dim,
                                 out};
  const double width = key_dim + value_dim;
  return Time(*bench.stream, contexts.tokens * page_bytes / kPageTokens + 2 * rows * width,
              2 * contexts.pairs * load.heads * width, [&] { run(attention, call); });
}

}  // namespace

absl::StatusOr<Timing> TimeCopy(size_t bytes) {
  ASSIGN_OR_RETURN(const Bench bench, Bench::Open());
  ASSIGN_OR_RETURN(const auto memory, bench.device->memory().Allocate(2 * bytes));
  const CUdeviceptr from = cuda::AddressOf(memory.data());
  return Time(*bench.stream, 2.0 * bytes, 0, [&] {
    bench.stream->SetError(bench.gpu->Check(
        bench.gpu->driver().cuMemcpyDtoDAsync(from + bytes, from, bytes, bench.stream->handle()),
        "copying"));
  });
}

absl::StatusOr<Timing> TimeMlaDecode(bool sm90, kernels::KvDtype dtype, const AttentionLoad& load) {
  return TimeAttention(load, cuda::PagesOf({kernels::KvFormat::Mla(dtype)}),
                       dtype == kernels::KvDtype::kFp8,
                       [&](cuda::Attention& attention, const cuda::AttentionCall& call) {
                         attention.RunMla(call, load.sequences * load.tokens * load.heads, sm90);
                       });
}

absl::StatusOr<Timing> TimePagedAttention(const AttentionLoad& load, int kv_heads, int key_dim,
                                          int value_dim) {
  const kernels::HeadLayout layout{key_dim, value_dim};
  return TimeAttention(load, {nullptr, kv_heads, static_cast<int>(2 * layout.elements()), layout},
                       /*fp8=*/false, std::mem_fn(&cuda::Attention::RunGqa));
}

absl::StatusOr<Timing> TimeGemm(const std::string& isa, WeightFormat format, int rows, int size_n,
                                int size_k) {
  ASSIGN_OR_RETURN(const auto device, kernels::OpenDevice("cuda", isa, 0));
  Inputs inputs(*device, 1);
  ASSIGN_OR_RETURN(const kernels::Matrix weights, inputs.RandomMatrix(format, size_n, size_k));
  ASSIGN_OR_RETURN(const TensorView in, inputs.RandomTensor(rows, size_k));
  ASSIGN_OR_RETURN(const TensorView out, kernels::AllocateTensor(*device, rows, size_n));
  const double size = static_cast<double>(size_n) * size_k;
  return Time(device->stream(), size * InfoOf(format).bits / 8 + 4.0 * rows * (size_k + size_n),
              2 * size * rows, [&] {
                device->linear().Linear(in, {{{weights, out}}});
              });
}

absl::StatusOr<Timing> TimeExperts(const std::string& isa, int experts, int rows_each, int hidden,
                                   int width) {
  ASSIGN_OR_RETURN(const auto device, kernels::OpenDevice("cuda", isa, 0));
  Inputs inputs(*device, 1);
  std::vector<kernels::Mlp> mlps(experts);
  std::vector<int32_t> offsets = {0};
  for (kernels::Mlp& mlp : mlps) {
    ASSIGN_OR_RETURN(mlp, inputs.RandomMlp(WeightFormat::kFp8, hidden, width));
    offsets.push_back(offsets.back() + rows_each);
  }
  const int rows = offsets.back();
  ASSIGN_OR_RETURN(const auto in, RandomBf16(*device, static_cast<size_t>(rows) * hidden, 0, 0));
  kernels::ExpertBatch sorted{{static_cast<uint16_t*>(in.data), rows, hidden, hidden}};
  ASSIGN_OR_RETURN(sorted.offsets, kernels::CopyToDevice<int32_t>(*device, offsets));
  const double size = 3.0 * hidden * width;
  return Time(device->stream(), size * experts + 4.0 * rows * hidden, 2 * size * rows,
              [&] { device->moe().RunExperts(mlps, sorted); });
}

absl::StatusOr<Timing> TimeSampling(int rows, int vocabulary) {
  ASSIGN_OR_RETURN(const auto device, kernels::OpenDevice("cuda", "sm80", 0));
  ASSIGN_OR_RETURN(const TensorView logits, Inputs(*device, 1).RandomTensor(rows, vocabulary));
  const std::vector<kernels::SampleRequest> requests(rows, {.params = {.top_p = 0.9}});
  std::vector<kernels::Sampled> results(rows);
  return Time(device->stream(), 4.0 * rows * vocabulary, 0,
              [&] { device->sampling().Sample(logits, requests, results, nullptr); });
}

}  // namespace tandem::bench
