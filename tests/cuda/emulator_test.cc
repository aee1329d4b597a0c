// The emulation must fail kernels that hardware might let pass.
#include <gmock/gmock.h>

#include <map>

#include "kernels/check/cases.h"
#include "tests/cuda/probes/prober.h"
#include "tests/cuda/support.h"

namespace tandem::kernels::cuda {
namespace {

class Emulator : public OnEachTier {
 protected:
  void SetUp() override {
    if (Emulation() == nullptr) GTEST_SKIP() << "this is a real GPU";
    OnEachTier::SetUp();
  }

  // Takes out each barrier, wait and fence that the cases pass, and returns those that went
  // unnoticed under all of some seeds.
  static std::set<std::string> Unnoticed(
      std::initializer_list<std::pair<check::Case, check::Shape>> cases, size_t min_sites) {
    emulator::Control& control = *Emulation();
    std::set<std::string> all;
    std::set<std::string> noticed;
    for (const auto& [run, shape] : cases) {
      control.sites.clear();
      control.noting = true;
      const std::vector<float> expected = run(*Open(), shape).value();
      control.noting = false;
      for (const std::string& site : control.sites) {
        all.insert(site);
        control.dropped = site;
        for (int seed = 0; seed < 12 && !noticed.contains(site); ++seed) {
          const auto device = Open();
          const check::Output actual = run(*device, shape);
          if (!device->stream().Synchronize().ok() ||
              check::RelativeError(*actual, expected) > 1e-3) {
            noticed.insert(site);
          }
        }
      }
      control.dropped.clear();
    }
    EXPECT_GE(all.size(), min_sites);
    std::erase_if(all, [&](const std::string& site) { return noticed.contains(site); });
    return all;
  }
};

using Sm80Emulator = Emulator;

TEST_P(Sm80Emulator, FailsAKernelThatLacksAnyOneBarrierOrWait) {
  constexpr check::Shape kLatents{.format = WeightFormat::kFp8,
                                  .tokens = 40,
                                  .kv_dtype = KvDtype::kFp8,
                                  .heads = 2,
                                  .head_dim = 16};
  EXPECT_THAT(Unnoticed({{check::RunMoe, {.tokens = 20, .size_k = 500, .size_n = 16}},
                         {check::RunAttention, {.tokens = 130, .head_dim = 16}},
                         {check::RunMla, kLatents}},
                        16),
              testing::IsEmpty());
}

TEST_P(Sm80Emulator, RefusesHoppersInstructions) {
  EXPECT_THAT(Probe(kProbeWideWgmma, 128 * 128).status().ToString(),
              testing::HasSubstr("needs sm_90a"));
}

TEST_P(Sm80Emulator, RefusesMoreSharedMemoryThanTheChipHas) {
  const auto gpu = Gpu::Open().value();
  CommandList list;
  const ProbeArgs args{};
  list.AddLaunch("probe", gpu->Function(kProbeMma.name).value(), {.shared_bytes = 164 << 10}, 32,
                 std::as_bytes(std::span(&args, 1)));
  EXPECT_FALSE(list.Run(*gpu, gpu->MakeStream()->get()).ok());
}

TEST_P(Sm80Emulator, NamesAKernelsMisuse) {
  for (const auto& [misuse, words] :
       std::map<Misuse, std::string>{{kMisalignedShared, "shared memory at 8 are misaligned"},
                                     {kPastShared, "out of bounds"},
                                     {kMisalignedGlobal, "global address is misaligned"},
                                     {kPastAllocation, "wrote beside an allocation"},
                                     {kWildAddress, "an illegal address"},
                                     {kDeadlock, "deadlock at probes.cu:"}}) {
    EXPECT_THAT(Probe(kProbeMisuse, 4, misuse).status().ToString(), testing::HasSubstr(words));
  }
}

TEST_P(Sm80Emulator, KeepsTheHostOutOfDeviceMemory) {
  const auto device = Open();
  volatile std::byte* memory = device->memory().Allocate(16)->data();
  EXPECT_DEATH(*memory = std::byte{1}, "");
}

INSTANTIATE_TEST_SUITE_P(, Sm80Emulator, testing::Values("sm80"), TierName);

using Sm90Emulator = Emulator;

TEST_P(Sm90Emulator, FailsAKernelThatLacksAnyOneBarrierWaitOrFence) {
  const auto latents = [](KvDtype dtype) -> std::pair<check::Case, check::Shape> {
    return {check::RunMla, {.tokens = 270, .kv_dtype = dtype, .heads = 1, .head_dim = 16}};
  };
  EXPECT_THAT(Unnoticed({latents(KvDtype::kFp8), latents(KvDtype::kBf16)}, 18), testing::IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(, Sm90Emulator, testing::Values("sm90"), TierName);

}  // namespace
}  // namespace tandem::kernels::cuda
