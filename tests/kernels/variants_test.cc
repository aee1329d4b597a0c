// One suite for every variant: each kernel against the reference, on seeded shapes.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "kernels/check/cases.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/numbers.h"
#include "kernels/reference/reference_device.h"
#include "tests/kernels/simde/simulated_avx512.h"

namespace tandem::kernels {
namespace {

using check::Shape;

constexpr WeightFormat kStoredFormats[] = {WeightFormat::kF32, WeightFormat::kF16,
                                           WeightFormat::kBf16, WeightFormat::kFp8};

class Variant : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    const std::string name = GetParam();
    if (name == "simulated_avx512f") {
      isa_ = &cpu::kSimulatedAvx512;
    } else if (name == "simulated_avx512vnni") {
      isa_ = &cpu::kSimulatedAvx512Vnni;
    } else if (name == "simulated_avx512bf16") {
      isa_ = &cpu::kSimulatedAvx512Bf16;
    } else if (const auto chosen = cpu::ChooseIsa(name); chosen.ok()) {
      isa_ = *chosen;
    } else {
      GTEST_SKIP() << chosen.status().message();
    }
  }

  int Between(int least, int most) { return std::uniform_int_distribution(least, most)(random_); }

  const cpu::Isa& isa() const { return *isa_; }

  Shape GemmShape(WeightFormat format, Quantization quantization = Quantization::kNone) {
    return {.format = format,
            .tokens = Between(1, 60),
            .size_k = Between(1, 300),
            .size_n = Between(1, 200),
            .seed = static_cast<uint32_t>(random_()),
            .quantization = quantization};
  }

  // Close to the reference, and the same bits in other chunks and on other threads.
  void Check(check::Case run, Shape shape, double tolerance) {
    SCOPED_TRACE(
        fmt::format("format {}, {} tokens, {} to {}, {}/{} heads of {}, prompt {}, seed {}",
                    static_cast<int>(shape.format), shape.tokens, shape.size_k, shape.size_n,
                    shape.heads, shape.kv_heads, shape.head_dim, shape.prompt_length, shape.seed));
    const auto expected = run(*MakeReferenceDevice(2), shape).value();
    const auto whole = run(*cpu::MakeDevice(*isa_, 1), shape).value();
    EXPECT_LE(check::RelativeError(whole, expected), tolerance);
    for (const int chunk : {shape.tokens > 100 ? Between(60, 99) : 1, Between(2, 20), 1000}) {
      shape.chunk = chunk;
      const int threads = Between(2, 5);
      EXPECT_TRUE(run(*cpu::MakeDevice(*isa_, threads), shape).value() == whole)
          << "in chunks of " << chunk << " on " << threads << " threads";
    }
  }

  void CheckGemms(check::Case run, int rounds, double wide_tolerance, double tolerance) {
    for (int round = 0; round < rounds; ++round) {
      for (const WeightFormat format : kStoredFormats) {
        const bool wide = format == WeightFormat::kF32 || format == WeightFormat::kF16;
        Check(run, GemmShape(format), wide ? wide_tolerance : tolerance);
      }
    }
  }

 private:
  const cpu::Isa* isa_ = nullptr;
  std::mt19937 random_{20261226};
};

TEST_P(Variant, Embeds) { CheckGemms(check::RunEmbed, 2, 0, 0); }

TEST_P(Variant, Normalizes) {
  CheckGemms(check::RunRmsNorm, 2, check::kExactTolerance, check::kExactTolerance);
}

TEST_P(Variant, RunsLinearLayers) {
  CheckGemms(check::RunLinear, 6, check::kExactTolerance, check::kGemmTolerance);
}

TEST_P(Variant, MultipliesMoreRowsThanTheCacheHolds) {
  Check(check::RunLinear,
        {.format = WeightFormat::kFp8, .tokens = 600, .size_k = 1700, .size_n = 33},
        check::kGemmTolerance);
}

TEST_P(Variant, RunsMlps) {
  CheckGemms(check::RunMlp, 3, check::kExactTolerance, check::kChainTolerance);
}

TEST_P(Variant, RunsExperts) {
  CheckGemms(check::RunMoe, 2, check::kChainTolerance, check::kChainTolerance);
}

TEST_P(Variant, KeepsBf16WeightsCloseInInt16) {
  const double tolerance = isa().bf16_rows ? check::kGemmTolerance : check::kInt16Tolerance;
  for (int round = 0; round < 6; ++round) {
    Check(check::RunLinear, GemmShape(WeightFormat::kBf16, Quantization::kAllowInt16), tolerance);
  }
  Check(check::RunMlp, GemmShape(WeightFormat::kBf16, Quantization::kAllowInt16), 3 * tolerance);
  Check(check::RunMoe, GemmShape(WeightFormat::kBf16, Quantization::kAllowInt16),
        check::kChainTolerance);
}

TEST_P(Variant, RoundsAnyWeightsToInt8) {
  for (const WeightFormat format : kStoredFormats) {
    // FP8's random scales make some outputs, and their errors, 1.5 times as large as the mean.
    const double tolerance = check::kInt8Tolerance * (format == WeightFormat::kFp8 ? 1.5 : 1);
    for (const check::Case run : {check::RunEmbed, check::RunLinear, check::RunLinear}) {
      Check(run, GemmShape(format, Quantization::kInt8), tolerance);
    }
    for (const check::Case run : {check::RunMlp, check::RunMoe}) {
      Check(run, GemmShape(format, Quantization::kInt8), 3 * check::kInt8Tolerance);
    }
  }
}

// Returns the dot product of `values` with themselves, as activations and as weights.
float Square(const cpu::Isa& isa, Quantization quantization, std::vector<float> values) {
  const auto count = static_cast<int>(values.size());
  std::vector<uint16_t> weights(count);
  std::ranges::transform(values, weights.begin(), FloatToBf16);
  const auto device = cpu::MakeDevice(isa, 1);
  const HostMatrix host{WeightFormat::kBf16, 1, count, std::as_bytes(std::span(weights)).data()};
  float out = 0;
  device->linear().Linear(
      {values.data(), 1, count, count},
      {{{device->linear().Pack(host, quantization, nullptr).value(), {&out, 1, 1, 1}}}});
  return out;
}

// For its norm, a vector has the largest dot product with itself. The Hadamard transform makes one
// spike flat, which fills every pair of multiplications, and makes flat values a spike.
TEST_P(Variant, IntegerSumsNeverOverflow) {
  for (const Quantization quantization : {Quantization::kAllowInt16, Quantization::kInt8}) {
    for (int equal = 1; equal <= 128; ++equal) {
      for (const float value : {1.0F, -1.0F, 0x1.FEp20F, -0x1.6Ap-20F}) {
        std::vector<float> values(128);
        std::fill_n(values.begin(), equal, value);
        EXPECT_NEAR(Square(isa(), quantization, values) / value / value, equal, 0.03 * equal)
            << equal << " values of " << value;
      }
    }
  }
}

TEST_P(Variant, IntegersKeepZeroAndPropagateNan) {
  for (const Quantization quantization : {Quantization::kAllowInt16, Quantization::kInt8}) {
    EXPECT_EQ(Square(isa(), quantization, std::vector<float>(200)), 0);
    for (const float bad : {NAN, INFINITY}) {
      for (const int at : {0, 37, 100, 199}) {
        std::vector<float> values(200, 1);
        values[at] = bad;
        EXPECT_FALSE(std::isfinite(Square(isa(), quantization, values))) << bad << " at " << at;
      }
    }
  }
}

TEST_P(Variant, RunsMlaWithIntegerWeights) {
  for (const Quantization quantization : {Quantization::kAllowInt16, Quantization::kInt8}) {
    Check(check::RunMla,
          {.tokens = 40,
           .heads = 3,
           .head_dim = 24,
           .prompt_length = 25,
           .quantization = quantization},
          quantization == Quantization::kInt8 ? 3 * check::kInt8Tolerance : check::kChainTolerance);
  }
}

TEST_P(Variant, Attends) {
  for (const KvDtype kv_dtype : {KvDtype::kBf16, KvDtype::kFp8}) {
    for (const int head_dim : {16, 64, 80, 160}) {
      const int kv_heads = Between(1, 2);
      Check(check::RunAttention,
            {.tokens = head_dim == 16 ? 600 : Between(1, 100),
             .kv_dtype = kv_dtype,
             .heads = kv_heads * Between(1, 4),
             .kv_heads = kv_heads,
             .head_dim = head_dim},
            check::kChainTolerance);
    }
  }
}

TEST_P(Variant, RunsMlaInBothForms) {
  for (const KvDtype dtype : {KvDtype::kBf16, KvDtype::kFp8}) {
    for (const auto& [tokens, heads, dim] : {std::tuple(300, 2, 32), {40, 3, 128}, {9, 70, 24}}) {
      Check(check::RunMla,
            {.format = ValueFormat(dtype),
             .tokens = tokens,
             .kv_dtype = dtype,
             .heads = heads,
             .head_dim = dim,
             .prompt_length = tokens * Between(5, 9) / 10},
            check::kChainTolerance);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, Variant,
                         testing::Values("avx2", "avx2vnni", "avx512f", "avx512vnni", "avx512bf16",
                                         "simulated_avx512f", "simulated_avx512vnni",
                                         "simulated_avx512bf16"),
                         [](const auto& test) { return std::string(test.param); });

TEST(Vnni, ChangesNoBit) {
  std::vector<std::pair<const cpu::Isa*, const cpu::Isa*>> pairs{
      {&cpu::kSimulatedAvx512, &cpu::kSimulatedAvx512Vnni}};
  if (cpu::ChooseIsa("avx2vnni").ok()) pairs.emplace_back(&cpu::kAvx2, &cpu::kAvx2Vnni);
  if (cpu::ChooseIsa("avx512vnni").ok()) pairs.emplace_back(&cpu::kAvx512, &cpu::kAvx512Vnni);
  for (const auto& [without, with] : pairs) {
    for (const Quantization quantization : {Quantization::kAllowInt16, Quantization::kInt8}) {
      const Shape shape{.tokens = 30, .size_k = 300, .size_n = 150, .quantization = quantization};
      EXPECT_TRUE(check::RunMlp(*cpu::MakeDevice(*without, 1), shape).value() ==
                  check::RunMlp(*cpu::MakeDevice(*with, 1), shape).value());
    }
  }
}

}  // namespace
}  // namespace tandem::kernels
