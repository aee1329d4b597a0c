// The all-to-all of a unit with one GPU. If that is the only rank, a real GPU uses NCCL if it can.
// test_cuda.py has units of several GPUs.
#include "tests/cuda/support.h"
#include "tests/engine/support/driver.h"
#include "tests/engine/support/scratch_model.h"
#include "tests/ep/seeded_exchange.h"

namespace tandem::engine {
namespace {

using kernels::cuda::Emulation;

using GpuUnit = kernels::cuda::OnEachTier;

TEST_P(GpuUnit, ASplitStepIsOneGraphAndAgreesWithTheCpu) {
  for (const char* dtype : {"bf16", "fp8"}) {
    const UnitOptions unit{.overlap = "on", .dispatch_dtype = dtype};
    const auto gpu = LoadPoisoned({.model = kTinyV3, .isa = GetParam(), .unit = unit});
    const auto cpu = LoadPoisoned({.model = kTinyV3, .device = "cpu", .unit = unit});
    const Text text{{0, 833, 624, 289, 636, 645, 791, 15, 834}, 9};
    MeanError error;
    for (int round = 0; round < 4; ++round) {
      const emulator::Control before = Emulation() ? *Emulation() : emulator::Control();
      const std::vector<Sampled> ours = Score(*gpu, text, 128);
      const std::vector<Sampled> theirs = Score(*cpu, text, 1);
      for (size_t i = 0; i < ours.size(); ++i)
        error.Add(ours[i], {theirs[i].token}, {theirs[i].logprob});
      if (round < 3 || Emulation() == nullptr) continue;
      EXPECT_EQ(Emulation()->kernel_launches, before.kernel_launches);
      EXPECT_EQ(Emulation()->graph_launches - before.graph_launches, 1);
      EXPECT_EQ(Emulation()->stream_waits - before.stream_waits, 1);
    }
    EXPECT_LT(error.value(), 0.05) << dtype;
    EXPECT_EQ(gpu->TakeExpertReport().tokens_by_nodes, cpu->TakeExpertReport().tokens_by_nodes);
  }
}

// The other ranks are CPUs, so the records that a GPU writes and reads must be theirs too.
TEST_P(GpuUnit, TakesRoundsAndSumsGroupsBesideOtherRanks) {
  int overflowing = 0;
  for (uint32_t seed = 0; seed < 16; ++seed) {
    overflowing += ep::CheckSeededExchange(seed, Open().get()) > 0 ? 1 : 0;
  }
  EXPECT_GT(overflowing, 4);
}

INSTANTIATE_TEST_SUITE_P(, GpuUnit, testing::Values("sm80"), kernels::cuda::TierName);

}  // namespace
}  // namespace tandem::engine
