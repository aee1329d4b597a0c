#include "kernels/selfcheck.h"

#include <gmock/gmock.h>

#include <cmath>

#include "kernels/check/cases.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/reference/reference_device.h"

namespace tandem::kernels {
namespace {

TEST(SelfCheck, PassesOnThisMachine) {
  const SelfCheckReport report = SelfCheck("auto", "auto").value();
  EXPECT_THAT(report.results, testing::Not(testing::IsEmpty()));
  for (const CheckResult& result : report.results) {
    EXPECT_TRUE(result.passed()) << result.kernel << ": " << result.error;
  }
}

TEST(SelfCheck, NamesAnUnknownInstructionSet) {
  EXPECT_THAT(Message(SelfCheck("cpu", "neon").status()), testing::HasSubstr("'neon'"));
}

TEST(SelfCheck, NoticesAGemmThatStopsShortOfK) {
  cpu::Isa faulty = cpu::kAvx2;
  faulty.gemm[static_cast<int>(WeightFormat::kBf16)] = [](const cpu::BlockGemm& gemm) {
    cpu::BlockGemm shorter = gemm;
    shorter.size_k -= gemm.add ? 2 : 0;
    cpu::kAvx2.gemm[static_cast<int>(WeightFormat::kBf16)](shorter);
  };
  const check::Shape shape{.tokens = 41, .size_k = 150, .size_n = 70};
  EXPECT_GT(check::RelativeError(check::RunMlp(*cpu::MakeDevice(faulty, 1), shape).value(),
                                 check::RunMlp(*MakeReferenceDevice(1), shape).value()),
            check::kChainTolerance);
}

TEST(SelfCheck, ANanIsNeverWithinTolerance) {
  const std::vector<float> expected = {1, 2, 3};
  EXPECT_TRUE(std::isinf(check::RelativeError(std::vector<float>{1, NAN, 3}, expected)));
}

}  // namespace
}  // namespace tandem::kernels
