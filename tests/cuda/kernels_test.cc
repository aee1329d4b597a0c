// Each kernel against the reference, on seeded shapes.
#include <random>

#include "kernels/check/cases.h"
#include "kernels/check/inputs.h"
#include "kernels/cuda/args/elementwise.h"
#include "kernels/cuda/host/cuda_stream.h"
#include "kernels/numbers.h"
#include "kernels/reference/reference_device.h"
#include "tests/cuda/support.h"

namespace tandem::kernels::cuda {
namespace {

using check::Shape;

class Compared : public OnEachTier {
 protected:
  int Between(int least, int most) { return std::uniform_int_distribution(least, most)(random_); }

  template <typename Run>
  static void Compare(Run run, double tolerance) {
    const auto device = Open();
    const std::vector<float> actual = run(*device);
    ASSERT_EQ(device->stream().Synchronize(), absl::OkStatus());
    EXPECT_LE(check::RelativeError(actual, run(*MakeReferenceDevice(2))), tolerance);
  }

  static void Check(check::Case run, const Shape& shape, double tolerance) {
    SCOPED_TRACE(fmt::format(
        "format {}, {} tokens by {}, {} to {}, KV format {}, {}/{} heads of {}",
        static_cast<int>(shape.format), shape.tokens, shape.chunk, shape.size_k, shape.size_n,
        static_cast<int>(shape.kv_dtype), shape.heads, shape.kv_heads, shape.head_dim));
    Compare([&](Device& device) { return run(device, shape).value(); }, tolerance);
  }

  // Runs whole and in chunks, with row counts on both sides of where the tile size changes.
  void CheckGemms(check::Case run, std::initializer_list<WeightFormat> formats, double tolerance) {
    for (const WeightFormat format : formats) {
      for (const int tokens : {1, Between(2, 64), Between(65, 128), Between(129, 260)}) {
        Check(run,
              {.format = format,
               .tokens = tokens,
               .chunk = Between(0, 1) == 0 ? tokens : Between(1 + tokens / 3, tokens),
               .size_k = Between(20, 300),
               .size_n = Between(20, 200),
               .seed = static_cast<uint32_t>(random_())},
              tolerance);
      }
    }
  }

 private:
  std::mt19937 random_{20261226};
};

// The kernels that sm80 and sm90 share.
using Portable = Compared;

TEST_P(Portable, Embeds) {
  CheckGemms(check::RunEmbed,
             {WeightFormat::kF32, WeightFormat::kF16, WeightFormat::kBf16, WeightFormat::kFp8}, 0);
}

TEST_P(Portable, Normalizes) {
  CheckGemms(check::RunRmsNorm, {WeightFormat::kF32}, check::kExactTolerance);
}

TEST_P(Portable, RunsLinearLayers) {
  CheckGemms(check::RunLinear, {WeightFormat::kF32, WeightFormat::kF16}, check::kExactTolerance);
  CheckGemms(check::RunLinear, {WeightFormat::kBf16, WeightFormat::kFp8}, check::kGemmTolerance);
  Check(check::RunLinear,
        {.format = WeightFormat::kFp8, .tokens = 5, .size_k = 1100, .size_n = 300},
        check::kGemmTolerance);
}

TEST_P(Portable, RunsMlps) {
  CheckGemms(check::RunMlp, {WeightFormat::kBf16, WeightFormat::kFp8}, check::kChainTolerance);
}

TEST_P(Portable, RunsExperts) {
  CheckGemms(check::RunMoe, {WeightFormat::kBf16, WeightFormat::kFp8}, check::kChainTolerance);
  Check(check::RunMoe, {.format = WeightFormat::kFp8, .tokens = 420, .size_k = 64, .size_n = 40},
        check::kChainTolerance);
}

// Granite 3.1's 1B model has 16 query heads on 8 KV heads of 64.
TEST_P(Portable, AttendsWithGranitesHeads) {
  Check(check::RunAttention,
        {.tokens = 20, .chunk = 13, .heads = 16, .kv_heads = 8, .head_dim = 64},
        check::kChainTolerance);
}

TEST_P(Portable, ScalesSomeColumnsInPlace) {
  Compare(
      [](Device& device) {
        const TensorView tensor = check::Inputs(device, 6).RandomTensor(7, 700).value();
        device.elementwise().Scale(tensor.Slice(1, 5).Columns(3, 600), 0.22F);
        return check::ToHost(device, tensor);
      },
      0);
}

// On a real Hopper these shapes go to cuBLASLt and CUTLASS. Chunks of 1 leave most experts empty.
using Libraries = Compared;

TEST_P(Libraries, MultiplyRaggedBatches) {
  for (const int chunk : Emulation() != nullptr ? std::vector{5} : std::vector{1, 5, 130}) {
    const int tokens = 2 * chunk + 1;
    for (const WeightFormat format : {WeightFormat::kBf16, WeightFormat::kFp8}) {
      const Shape shape{
          .format = format, .tokens = tokens, .chunk = chunk, .size_k = 512, .size_n = 512};
      const bool fp8 = format == WeightFormat::kFp8;
      Check(check::RunLinear, shape, fp8 ? check::kFp8InputTolerance : check::kGemmTolerance);
      for (const check::Case run : {check::RunMlp, check::RunMoe}) {
        Check(run, shape, fp8 ? 3 * check::kFp8InputTolerance : check::kChainTolerance);
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Libraries, testing::Values("auto"), TierName);

TEST_P(Portable, RoutesAsEachFamilyDoes) {
  using enum ScoringFunc;
  for (const RoutingConfig& config : {RoutingConfig{256, 8, 8, 4, kSigmoid, true, 2.5},
                                      RoutingConfig{384, 8, 1, 1, kSigmoid, true, 2.8},
                                      RoutingConfig{160, 6, 8, 3, kSoftmax, false, 16},
                                      RoutingConfig{128, 8, 1, 1, kSoftmax, true, 1},
                                      RoutingConfig{32, 8, 1, 1, kSoftmax, true, 1},
                                      RoutingConfig{5, 5, 1, 1, kSoftmax, false, 1}}) {
    Compare(
        [&](Device& device) {
          check::Inputs inputs(device, 1);
          const TensorView logits = inputs.RandomTensor(37, config.num_experts).value();
          const float* bias = config.scoring == ScoringFunc::kSigmoid
                                  ? inputs.RandomTensor(1, config.num_experts)->data
                                  : nullptr;
          const TopK topk{AllocateTensor<int32_t>(device, 37, config.top_k).value(),
                          AllocateTensor(device, 37, config.top_k).value()};
          device.moe().SelectExperts(logits, bias, config, topk);
          std::vector<float> all = check::ToHost(device, topk.topk_weights);
          for (const int expert : check::ToHost(device, topk.topk_ids))
            all.push_back(expert / 256.0F);
          return all;
        },
        check::kExactTolerance);
  }
}

TEST_P(Portable, AppliesRope) {
  for (const bool interleaved : {false, true}) {
    Compare(
        [&](Device& device) {
          check::Inputs inputs(device, 2);
          const TensorView rows = inputs.RandomTensor(3, 5 * 96).value();
          const TensorView cos_sin_cache = AllocateTensor(device, 3, 64).value();
          const int32_t positions[] = {0, 77, 163839};
          device.elementwise().ComputeCosSin(CopyToDevice<int32_t>(device, positions)->data(),
                                             inputs.RandomTensor(1, 32)->data, 1.3F, cos_sin_cache);
          device.elementwise().ApplyRope({cos_sin_cache, interleaved, 96, 32}, rows);
          return check::ToHost(device, rows);
        },
        check::kExactTolerance);
  }
}

TEST_P(Portable, Attends) {
  for (const KvDtype kv_dtype : {KvDtype::kBf16, KvDtype::kFp8}) {
    // The lengths lie at and around the edges of pages.
    for (const auto& [tokens, chunk, head_dim, group] : {std::tuple(1, 1, 64, 3),
                                                         {64, 64, 128, 1},
                                                         {65, 1, 16, 4},
                                                         {129, 50, 80, 2},
                                                         {63, 99, 256, 1},
                                                         {700, 233, 16, 1},
                                                         {3, 2, 32, 70}}) {
      const int kv_heads = Between(1, 2);
      Check(check::RunAttention,
            {.tokens = tokens,
             .chunk = chunk,
             .kv_dtype = kv_dtype,
             .heads = kv_heads * group,
             .kv_heads = kv_heads,
             .head_dim = head_dim},
            check::kChainTolerance);
    }
  }
}

TEST_P(Portable, RunsMlaInTheExpandedForm) {
  for (const KvDtype dtype : {KvDtype::kBf16, KvDtype::kFp8}) {
    for (const auto& [tokens, chunk, heads, dim] :
         {std::tuple(130, 50, 2, 128),
          {64, 64, 3, 24},
          {5, 9, dtype == KvDtype::kFp8 ? 128 : 1, 128}}) {
      Check(check::RunMla,
            {.format = ValueFormat(dtype),
             .tokens = tokens,
             .chunk = chunk,
             .kv_dtype = dtype,
             .heads = heads,
             .head_dim = dim,
             .prompt_length = tokens},
            check::kChainTolerance);
    }
  }
}

// This lets a worker on a GPU and one on a CPU serve in one cluster.
TEST_P(Portable, WritesTheSamePagesAsTheCpu) {
  for (const KvDtype dtype : {KvDtype::kBf16, KvDtype::kFp8}) {
    for (const KvFormat& format : {KvFormat::Mla(dtype), KvFormat::Gqa(dtype, 3, 80)}) {
      const auto pages = [&](Device& device) {
        check::Inputs inputs(device, 3);
        const KvLayer kv = inputs.PoisonedKv(format, 2).value();
        const int32_t slots[] = {61, 62, 63, 64, 65, 66, 4, 9};
        const AttentionMetadata batch{.slot_mapping = CopyToDevice<int32_t>(device, slots).value()};
        const TensorView keys = inputs.RandomTensor(8, format.heads * format.head_dim).value();
        const TensorView values = inputs.RandomTensor(8, keys.cols).value();
        format.mla ? device.attention().StoreMlaKv(batch, keys, kv)
                   : device.attention().StoreKv(batch, keys, values, kv);
        const auto bytes = static_cast<int>(format.page_bytes());
        return check::ToHost(device, TensorViewOf<std::byte>{kv.pages, 2, bytes, bytes});
      };
      EXPECT_TRUE(pages(*Open()) == pages(*MakeReferenceDevice(1))) << format.Name();
    }
  }
}

// Only cuBLASLt and CUTLASS use this kernel, so nothing else checks it without a GPU.
TEST_P(Portable, QuantizesInBothLayoutsOfScales) {
  constexpr int kRows = 5;
  constexpr int kBlocks = 11;
  constexpr int kWidth = kBlocks * kFp8BlockSize;
  const auto device = Open();
  const TensorView in = check::Inputs(*device, 4).RandomTensor(kRows, kWidth).value();
  const auto codes = AllocateTensor<uint8_t>(*device, kRows, kWidth).value();
  const TensorView scales = AllocateTensor(*device, 1, 8 * kBlocks).value();
  const std::vector<float> values = check::ToHost(*device, in);
  const auto gpu = Gpu::Open().value();
  const auto stream = CudaStream::Open(*gpu).value();
  for (const auto& [row_step, block_step] : {std::pair(1, 8), {kBlocks, 1}}) {
    stream->Launch(
        kQuantize, {8},
        {stream->CountOf(kRows), ValuesOf(in), ViewOf(codes), scales.data, row_step, block_step});
    ASSERT_EQ(stream->Synchronize(), absl::OkStatus());
    const std::vector<uint8_t> got_codes = check::ToHost(*device, codes);
    const std::vector<float> got_scales = check::ToHost(*device, scales);
    for (int first = 0; first < kRows * kWidth; first += kFp8BlockSize) {
      const float scale =
          got_scales[first / kWidth * row_step + first % kWidth / kFp8BlockSize * block_step];
      float largest = 0;
      for (int i = first; i < first + kFp8BlockSize; ++i) {
        largest = std::max(largest, std::abs(values[i]));
        ASSERT_NEAR(Fp8ToFloat(got_codes[i]) * scale, values[i],
                    std::abs(values[i]) / 16 + scale / 512);
      }
      ASSERT_FLOAT_EQ(scale, largest / kFp8Max);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Portable, testing::Values("sm80"), TierName);

using Mla = Compared;

TEST_P(Mla, RunsInTheAbsorbedForm) {
  for (const KvDtype kv_dtype : {KvDtype::kBf16, KvDtype::kFp8}) {
    // One token, a token and a draft at V3's head count, and more; a context in many splits.
    for (const auto& [tokens, chunk, heads, prompt] : {std::tuple(66, 1, 2, 0),
                                                       {3, 2, 128, 0},
                                                       {7, 9, 70, 0},
                                                       {97, 31, 16, 40},
                                                       {700, 232, 1, 690}}) {
      Check(check::RunMla,
            {.format = ValueFormat(kv_dtype),
             .tokens = tokens,
             .chunk = chunk,
             .kv_dtype = kv_dtype,
             .heads = heads,
             .head_dim = 24,
             .prompt_length = prompt},
            check::kChainTolerance);
    }
  }
}

// Contexts of very different lengths in one step, and a sequence with no rows.
TEST_P(Mla, TakesRaggedAndEmptyBatches) {
  const std::vector<SequenceInfo> sequences = {{0, 2, 1500, 0, 0}, {2, 1, 0, 0, 24},
                                               {3, 0, 9, 0, 25},   {3, 3, 62, 0, 26},
                                               {6, 1, 63, 0, 28},  {7, 2, 319, 0, 29}};
  for (const KvDtype kv_dtype : {KvDtype::kBf16, KvDtype::kFp8}) {
    Compare(
        [&](Device& device) {
          check::Inputs inputs(device, 5);
          std::vector<int32_t> pages(35);
          for (int i = 0; i < 35; ++i) pages[i] = i * 4 % 35;
          std::vector<int32_t> slots;
          for (const SequenceInfo& s : sequences) {
            for (int at = 0; at < s.context_len + s.query_len; ++at) {
              slots.push_back(pages[s.block_table_start + at / kPageTokens] * kPageTokens +
                              at % kPageTokens);
            }
          }
          const AttentionMetadata batch{CopyToDevice<SequenceInfo>(device, sequences).value(),
                                        CopyToDevice<int32_t>(device, pages).value(),
                                        CopyToDevice<int32_t>(device, slots).value(), sequences};
          const KvLayer kv = inputs.PoisonedKv(KvFormat::Mla(kv_dtype), 35).value();
          device.attention().StoreMlaKv(batch, *inputs.RandomTensor(std::ssize(slots), kMlaHeadDim),
                                        kv);
          const MlaHeadWeights heads[] = {*inputs.RandomMlaHead(WeightFormat::kBf16, 16),
                                          *inputs.RandomMlaHead(WeightFormat::kBf16, 16)};
          const TensorView queries = inputs.RandomTensor(9, 2 * 80).value();
          const TensorView out = inputs.RandomTensor(9, 2 * 16).value();
          device.attention().MlaAttention(batch, queries, heads, kv, 0.2F, out);
          device.attention().StoreMlaKv({}, queries.First(0), kv);
          device.attention().MlaAttention({}, queries.First(0), heads, kv, 0.2F, out.First(0));
          return check::ToHost(device, out);
        },
        check::kChainTolerance);
  }
}

INSTANTIATE_TEST_SUITE_P(, Mla, testing::Values("sm80", "sm90"), TierName);

}  // namespace
}  // namespace tandem::kernels::cuda
