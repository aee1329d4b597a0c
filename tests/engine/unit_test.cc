// Units of several ranks, against a rank that is alone.
#include <atomic>
#include <deque>
#include <fstream>

#include "engine/checkpoint/safetensors.h"
#include "tests/engine/support/driver.h"
#include "tests/engine/support/scratch_model.h"
#include "tests/engine/support/unit_driver.h"
#include "tests/ep/metered_group.h"

namespace tandem::engine {
namespace {

using Lines = std::vector<std::string>;

// A rank's own work, to the last bit. Every third rank has none.
Lines WorkOf(int rank, Engine& engine) {
  if (rank % 3 == 1) return {};
  std::mt19937 random(rank);
  const int vocabulary = engine.info().vocab_size;
  const SampleRequest like{.params = {.seed = 7}, .top_logprobs = 2};
  const Text text = RandomText(random, vocabulary, 20 + 50 * rank, 15 + 50 * rank);
  Lines lines = Describe(SampleAlong(engine, text, like, text.size() / 3));
  const Generation generation =
      Generate(engine, text.tokens, 6 + rank, like, engine.drafter() != nullptr ? 2 - rank % 2 : 0);
  std::ranges::copy(Describe(generation.answer), std::back_inserter(lines));
  for (const auto& proposed : generation.proposed) {
    std::ranges::copy(Describe(proposed), std::back_inserter(lines));
  }
  return lines;
}

void ExpectSameAsAlone(int ranks, const EngineOptions& options) {
  std::vector<Lines> results(ranks);
  RunUnit(ranks, options, [&](int rank, Engine& engine) { results[rank] = WorkOf(rank, engine); });
  EngineOptions plain = options;
  plain.unit = {.dispatch_dtype = options.unit.dispatch_dtype};
  const auto alone = LoadPoisoned(plain);
  for (int rank = 0; rank < ranks; ++rank) EXPECT_EQ(results[rank], WorkOf(rank, *alone)) << rank;
}

TEST(Unit, GivesTheBitsOfOneRankUnderAnyLayout) {
  const std::pair<int, UnitOptions> units[] = {
      {1, {.overlap = "on"}},
      {2, {.overlap = "off"}},
      {3, {.redundant_experts = 7, .rebalance_steps = 1, .overlap = "on"}},
      {4, {.ranks_per_node = 2, .by_node = true, .redundant_experts = 4, .rebalance_steps = 2}},
      {4, {.ranks_per_node = 1, .by_node = true, .overlap = "on", .dispatch_dtype = "fp8"}},
      {6, {.ranks_per_node = 2, .by_node = true, .redundant_experts = 4, .overlap = "on"}}};
  for (const auto& [ranks, unit] : units) {
    for (const bool mtp : {false, true}) {
      SCOPED_TRACE(testing::Message()
                   << ranks << " ranks, overlap " << unit.overlap << ", " << mtp);
      ExpectSameAsAlone(ranks, {.model = kTinyV3, .mtp = mtp, .unit = unit});
    }
  }
}

TEST(Unit, ObeysAForcedNumberOfMicroBatches) {
  const std::tuple<const char*, int, uint64_t> cases[] = {
      {"auto", 0, 0}, {"auto", 2, 1}, {"on", 0, 1}, {"on", 1, 0}, {"off", 2, 0}};
  for (const auto& [overlap, forced, split_steps] : cases) {
    SCOPED_TRACE(testing::Message() << "overlap " << overlap << ", forced " << forced);
    const auto step = [forced = forced, split_steps = split_steps](int rank, Engine& engine) {
      const std::vector<Token> tokens(5 + 4 * rank, 300);
      const PageLease lease = engine.kv().pool().Reserve(9).value();
      const SequenceInput sequence{tokens, 0, 9, lease.pages()};
      const StepInput input{{&sequence, 1}};
      StepMetadata unit = engine.Describe(input);
      EXPECT_EQ(unit.tokens, 14);
      EXPECT_EQ(unit.max_rank_tokens, 9);
      unit.Merge({.micro_batches = forced});
      ThrowIfError(engine.Launch(input, unit).value()->Wait().status());
      const ExpertReport report = engine.TakeExpertReport();
      EXPECT_EQ(report.split_steps, split_steps);
      EXPECT_EQ(report.unsplit_steps, 1 - split_steps);
    };
    RunUnit(2, {.model = kTinyV3, .unit = {.overlap = overlap}}, step);
  }
}

// Each rank has a clock of its own, and one rank has no work. A rank that chose another number of
// micro-batches than the others would leave them waiting.
TEST(Unit, DecodeTriesBothWaysInStepOnAllRanksAndChangesNoBit) {
  const auto work = [](int rank, Engine& engine) {
    std::mt19937 random(rank);
    const Text prompt = RandomText(random, engine.info().vocab_size, 10, 10);
    const SampleRequest like{.params = {.seed = 7}, .top_logprobs = 2};
    return Describe(Generate(engine, prompt.tokens, 60, like, 1 + rank).answer);
  };
  const EngineOptions options{.model = kTinyV3, .mtp = true};
  std::vector<Lines> results(2);
  RunUnit(3, options, [&](int rank, Engine& engine) {
    if (rank == 2) return;
    results[rank] = work(rank, engine);
    const ExpertReport report = engine.TakeExpertReport();
    EXPECT_GE(report.split_steps, 4);
    EXPECT_GE(report.unsplit_steps, 8);
    EXPECT_GE(report.overlap_trial_steps, 4);
  });
  const auto alone = LoadPoisoned(options);
  for (int rank = 0; rank < 2; ++rank) EXPECT_EQ(results[rank], work(rank, *alone)) << rank;
}

// One token over and over sends all rows to a few experts.
TEST(Unit, TakesMoreRoundsWhenTheRoutingOverflows) {
  const Text text{std::vector<Token>(400, 300), 400};
  const Lines expected = Describe(Score(*LoadPoisoned({.model = kTinyV3}), text, 3));
  for (const bool by_node : {false, true}) {
    const UnitOptions unit{.ranks_per_node = 2, .by_node = by_node, .ample_exchange_bytes = 0};
    RunUnit(8, {.model = kTinyV3, .unit = unit}, [&](int rank, Engine& engine) {
      if (rank % 3 != 0) return;
      EXPECT_EQ(Describe(Score(engine, text, 3)), expected);
      EXPECT_GT(engine.TakeExpertReport().extra_rounds, 0);
    });
  }
}

TEST(Unit, ServesEachFamily) {
  for (const char* name : {"v2-lite", "kimi-k2", "qwen3", "granitemoe", "granitemoe-fp8",
                           "qwen3-moe", "qwen3-moe-fp8", "qwen3-moe-mixed"}) {
    SCOPED_TRACE(name);
    ExpectSameAsAlone(3, {.model = Generated(name),
                          .unit = {.redundant_experts = 3, .rebalance_steps = 1, .overlap = "on"}});
  }
}

// The README of tiny-v3 allows 0.13 where all GEMMs take FP8 inputs.
TEST(Unit, Fp8DispatchChangesLogProbabilitiesALittle) {
  const auto fp8 = LoadPoisoned({.model = kTinyV3, .unit = {.dispatch_dtype = "fp8"}});
  const auto bf16 = LoadPoisoned({.model = kTinyV3});
  std::ifstream file(std::filesystem::path(kTinyV3) / "expected.jsonl");
  MeanError error;
  for (std::string line; std::getline(file, line);) {
    const auto expected = nlohmann::json::parse(line);
    const std::vector<Token> answer = expected["answer_ids"];
    const Generation ours = Generate(*fp8, expected["prompt_ids"], static_cast<int>(answer.size()),
                                     {.params = {.temperature = 0}, .top_logprobs = 128}, 0);
    ASSERT_EQ(ours.tokens(), answer);
    for (size_t i = 0; i < answer.size(); ++i) {
      error.Add(ours.answer[i], expected["top_ids"][i], expected["top_logprobs"][i]);
    }
  }
  EXPECT_LT(error.value(), 0.13);
  EXPECT_NE(WorkOf(0, *fp8), WorkOf(0, *bf16));
}

TEST(Unit, ARankLoadsOnlyItsOwnExperts) {
  constexpr uint64_t kExpertBytes = uint64_t{3} * 128 * 128;
  const uint64_t all = LoadPoisoned({.model = kTinyV3})->info().weight_bytes;
  RunUnit(4, {.model = kTinyV3, .unit = {.rebalance_steps = 0}}, [&](int, Engine& engine) {
    EXPECT_EQ(engine.info().weight_bytes, all - kExpertBytes * 2 * (32 - 8));
  });
}

TEST(Unit, SendsLittleMoreThanThePayloadAt32TokensForEachRank) {
  constexpr int kRanks = 16;
  std::atomic<size_t> bytes = 0;
  std::deque<ep::MeteredGroup> groups;
  const auto step = [](int rank, Engine& engine) {
    std::mt19937 random(rank);
    Score(engine, RandomText(random, 1024, 32, 0), 1);
  };
  RunUnit(kRanks, {.model = kTinyV3, .unit = {.overlap = "on", .dispatch_dtype = "fp8"}}, step,
          [&](ep::ProcessGroup& group) { return &groups.emplace_back(group, bytes); });
  // In each of 2 layers, 4 rows go out with a scale and come back in BF16, unless they stay here.
  constexpr double kPayload = 32 * 2 * 4 * (128 + 4 + 256) * (kRanks - 1);
  EXPECT_GT(bytes, 0.8 * kPayload);
  EXPECT_LT(bytes, 1.3 * kPayload);
}

// Each rank reads one token over and over, so a few experts have all the work.
ExpertReport ReportAfterSkewedSteps(const EngineOptions& options,
                                    const std::function<void()>& loaded,
                                    const std::function<bool(const ExpertReport&, int)>& enough) {
  ExpertReport total;
  RunUnit(4, options, [&](int rank, Engine& engine) {
    if (rank != 0) return;
    const Text text{std::vector<Token>(16, 300 % engine.info().vocab_size), 16};
    const Lines first = Describe(Score(engine, text, 3));
    loaded();
    for (int step = 0; !enough(total, step); ++step) {
      ASSERT_EQ(Describe(Score(engine, text, 3)), first);
      const ExpertReport report = engine.TakeExpertReport();
      total.rebalanced_layers += report.rebalanced_layers;
      total.rebalanced_slots += report.rebalanced_slots;
      total.from_peers += report.from_peers;
      total.from_checkpoint += report.from_checkpoint;
      total.imbalance = report.imbalance;
    }
  });
  return total;
}

TEST(Unit, RebalancingEvensTheRanksOutAndChangesNoBit) {
  EngineOptions options{.model = kTinyV3, .unit = {.redundant_experts = 12, .rebalance_steps = 0}};
  const ExpertReport fixed = ReportAfterSkewedSteps(
      options, [] {}, [](auto&, int step) { return step > 100; });
  EXPECT_EQ(fixed.rebalanced_layers, 0);
  EXPECT_GT(fixed.imbalance, 1.3);
  options.unit.rebalance_steps = 4;
  const ExpertReport moved = ReportAfterSkewedSteps(
      options, [] {},
      [](auto& report, int step) {
        return (report.rebalanced_layers >= 2 && report.imbalance < 1.05) || step > 5000;
      });
  EXPECT_GE(moved.rebalanced_layers, 2);
  EXPECT_LT(moved.imbalance, 1.05);
}

UnitOptions RebalancingFrom(const char* source, int redundant_experts = 12) {
  return {.redundant_experts = redundant_experts, .rebalance_steps = 4, .rebalance_source = source};
}

bool HasMovedAnExpert(const ExpertReport& so_far, int step) {
  return (so_far.rebalanced_layers >= 2 && so_far.rebalanced_slots > 0) || step > 5000;
}

TEST(Unit, ReadsOnlyTheSlotsThatChangeAndOnlyFromTheGivenSource) {
  // Three FP8 matrices of one block, each with its scale.
  constexpr uint64_t kExpertBytes = uint64_t{3} * (128 * 128 + 4);
  for (const bool from_peers : {false, true}) {
    const ExpertReport report = ReportAfterSkewedSteps(
        {.model = kTinyV3, .unit = RebalancingFrom(from_peers ? "peer" : "checkpoint")}, [] {},
        HasMovedAnExpert);
    EXPECT_GT(report.rebalanced_slots, 0);
    EXPECT_EQ(report.from_peers.bytes, from_peers ? report.rebalanced_slots * kExpertBytes : 0);
    EXPECT_EQ(report.from_checkpoint.bytes,
              from_peers ? 0 : report.rebalanced_slots * kExpertBytes);
  }
}

TEST(Unit, PeersSendExpertsInEachPackedFormat) {
  const EngineOptions formats[] = {{.model = Generated("granitemoe")},
                                   {.model = Generated("granitemoe"), .weights = "int8"},
                                   {.model = Generated("granitemoe-fp8")},
                                   {.model = Generated("granitemoe-fp8"), .isa = "reference"}};
  for (EngineOptions options : formats) {
    options.unit = RebalancingFrom("peer", 4);
    const ExpertReport report = ReportAfterSkewedSteps(
        options, [] {},
        [](auto& so_far, int step) { return so_far.rebalanced_layers >= 2 || step > 5000; });
    EXPECT_GE(report.rebalanced_layers, 2) << options.model << options.isa << options.weights;
  }
}

TEST(Unit, RebalancingReadsStackedExpertsAgain) {
  for (const char* name : {"granitemoe", "granitemoe-fp8"}) {
    const ExpertReport report = ReportAfterSkewedSteps(
        {.model = Generated(name), .unit = RebalancingFrom("checkpoint", 4)}, [] {},
        [](auto& so_far, int step) { return so_far.rebalanced_layers >= 2 || step > 5000; });
    EXPECT_GE(report.rebalanced_layers, 2) << name;
  }
}

TEST(Unit, KeepsItsExpertsWhenItsOnlySourceIsGone) {
  const ScratchModel model(kTinyV3);
  const ExpertReport report = ReportAfterSkewedSteps(
      {.model = model.path(), .unit = RebalancingFrom("checkpoint")},
      [&] { model.Write("model.safetensors.index.json", ""); },
      [](auto&, int step) { return step > 40; });
  EXPECT_EQ(report.rebalanced_layers, 0);
}

// Negates part of each routed expert, in the places that no sample of the weights covers.
void EditExperts(const ScratchModel& model, const std::string& shard, bool by_rename) {
  std::string content = model.Read(shard);
  const auto file = CheckpointFile::Open(model.path() / shard).value();
  const TensorEntries entries = ReadSafetensorsHeader(file).value();
  for (const auto& [name, entry] : entries) {
    if (name.find(".experts.") == std::string::npos || !name.ends_with("up_proj.weight")) continue;
    for (size_t at = 4096; at < 6144; ++at) content[entry.offset + at] ^= '\x80';
  }
  model.Write(by_rename ? "new" : shard, content);
  if (by_rename) std::filesystem::rename(model.path() / "new", model.path() / shard);
}

constexpr const char* kV3Shards[] = {"model-00001-of-000002.safetensors",
                                     "model-00002-of-000002.safetensors"};

TEST(Unit, KeepsItsExpertsWhenTheyWereEdited) {
  for (const bool by_rename : {false, true}) {
    const ScratchModel model(kTinyV3);
    const auto edit = [&] {
      for (const char* shard : kV3Shards) EditExperts(model, shard, by_rename);
    };
    const ExpertReport report =
        ReportAfterSkewedSteps({.model = model.path(), .unit = RebalancingFrom("checkpoint")}, edit,
                               [](auto&, int step) { return step > 40; });
    EXPECT_EQ(report.rebalanced_layers, 0);
  }
}

TEST(Unit, RebalancesFromAnEqualCopyOfItsFiles) {
  const ScratchModel model(kTinyV3);
  const auto copy = [&] {
    for (const char* shard : kV3Shards) model.Write(shard, model.Read(shard));
  };
  const ExpertReport report = ReportAfterSkewedSteps(
      {.model = model.path(), .unit = RebalancingFrom("checkpoint")}, copy,
      [](auto& so_far, int step) { return so_far.rebalanced_layers >= 2 || step > 5000; });
  EXPECT_GE(report.rebalanced_layers, 2);
}

}  // namespace
}  // namespace tandem::engine
