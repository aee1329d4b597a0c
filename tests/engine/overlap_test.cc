// Steps that are launched before the last has finished, and micro-batches that take turns.
#include "engine/micro_batch_schedule.h"
#include "tests/engine/support/overlapped_steps.h"
#include "tests/engine/support/scratch_model.h"

namespace tandem::engine {
namespace {

TEST(OverlappedSteps, TokensThatStayOnTheDeviceChangeNoBit) {
  std::mt19937 random(6);
  const std::vector<Text> prompts = {RandomText(random, 1024, 3, 3),
                                     RandomText(random, 1024, 61, 61),
                                     RandomText(random, 1024, 9, 9)};
  const SampleRequest like{.params = {.temperature = 1.5, .seed = 4}, .top_logprobs = 2};
  for (const char* overlap : {"off", "on"}) {
    const auto engine = LoadPoisoned({.model = kTinyV3, .unit = {.overlap = overlap}});
    const auto answers = GenerateOverlapped(*engine, prompts, 8, like);
    for (size_t i = 0; i < prompts.size(); ++i) {
      EXPECT_EQ(Describe(answers[i]),
                Describe(Generate(*engine, prompts[i].tokens, 8, like, 0).answer));
    }
  }
}

Task PausingLayer(std::string& log, char name, int pauses) {
  for (int i = 0; i < pauses; ++i) {
    log += name;
    co_await Yield();
  }
  log += '.';
}

Task ThreeLayers(std::string& log, char name) {
  co_await PausingLayer(log, name, 0);
  co_await PausingLayer(log, name, 2);
  co_await PausingLayer(log, name, 1);
  log += '|';
}

TEST(MicroBatchSchedule, SwitchesAtEachPauseAndNowhereElse) {
  std::string log;
  Task tasks[] = {ThreeLayers(log, 'A'), ThreeLayers(log, 'B')};
  EXPECT_EQ(log, "");
  RunInTurns(tasks);
  EXPECT_EQ(log, ".A.BAB.A.B.|.|");
}

}  // namespace
}  // namespace tandem::engine
