// Steps that are queued before earlier ones have finished. The emulated GPU runs nothing until the
// host waits for it, so it shows both a result that is read too early and a hidden wait.
#include <gmock/gmock.h>

#include "kernels/check/cases.h"
#include "kernels/reference/reference_device.h"
#include "tests/cuda/support.h"
#include "tests/ep/moe_layer.h"
#include "transport/ep/tcp_process_group.h"

namespace tandem::kernels::cuda {
namespace {

using GpuStream = OnEachTier;

// A model whose next token is always the last one plus 1: its embeddings are the logits.
class CountingModel {
 public:
  static constexpr int kVocabSize = 64;

  explicit CountingModel(Device& device) : device_(device) {
    std::vector<float> table(size_t{kVocabSize} * kVocabSize);
    for (int token = 0; token + 1 < kVocabSize; ++token) table[token * kVocabSize + token + 1] = 9;
    const auto* bytes = std::as_bytes(std::span(table)).data();
    table_ = device.linear().Pack({WeightFormat::kF32, kVocabSize, kVocabSize, bytes}).value();
  }

  Event Launch(const std::vector<int32_t>& token_ids, std::vector<Sampled>& results) const {
    const auto rows = static_cast<int>(token_ids.size());
    results.assign(rows, {.token = -1});
    device_.stream().Upload(std::as_bytes(std::span(token_ids)), ids_.data());
    device_.elementwise().ResolveTokenIds(ids_.first(rows), sampled_.data());
    device_.elementwise().Embed(table_, ids_.data(), logits_.First(rows));
    const std::vector<SampleRequest> greedy(rows,
                                            {.params = {.temperature = 0}, .top_logprobs = 1});
    device_.sampling().Sample(logits_.First(rows), greedy, results, sampled_.data());
    return device_.stream().Record();
  }

 private:
  Device& device_;
  Matrix table_;
  std::span<int32_t> ids_ = AllocateArray<int32_t>(device_, 4).value();
  std::span<int32_t> sampled_ = AllocateArray<int32_t>(device_, 4).value();
  TensorView logits_ = AllocateTensor(device_, 4, kVocabSize).value();
};

std::vector<Token> TokensOf(const std::vector<Sampled>& results) {
  std::vector<Token> tokens;
  tokens.reserve(results.size());
  for (const Sampled& result : results) tokens.push_back(result.token);
  return tokens;
}

TEST_P(GpuStream, RunsAStepOnTheTokensOfOneThatIsStillOutstanding) {
  const auto device = Open();
  const CountingModel model(*device);
  std::vector<Sampled> first;
  std::vector<Sampled> second;
  // By the last round, the steps are graphs.
  for (int round = 0; round < 3; ++round) {
    const emulator::Control before = Emulation() != nullptr ? *Emulation() : emulator::Control();
    const Event first_done = model.Launch({10 + round, 20, 30}, first);
    const Event second_done = model.Launch({~2, 5, ~0, ~1}, second);
    EXPECT_THAT(TokensOf(first), testing::Each(-1));
    if (Emulation() != nullptr) {
      EXPECT_EQ(Emulation()->stream_waits, before.stream_waits);
    }
    ASSERT_EQ(device->stream().Wait(first_done), absl::OkStatus());
    EXPECT_THAT(TokensOf(first), testing::ElementsAre(11 + round, 21, 31));
    EXPECT_THAT(TokensOf(second), testing::Each(-1));
    ASSERT_EQ(device->stream().Wait(second_done), absl::OkStatus());
    EXPECT_THAT(TokensOf(second), testing::ElementsAre(32, 6, 12 + round, 22));
    EXPECT_EQ(second[3].top.at(0).token, 22);
    if (Emulation() == nullptr || round < 2) continue;
    // Two waits found work to do, so the first had left the second step alone.
    EXPECT_EQ(Emulation()->stream_waits - before.stream_waits, 2);
    EXPECT_EQ(Emulation()->graph_launches - before.graph_launches, 2);
    EXPECT_EQ(Emulation()->kernel_launches, before.kernel_launches);
    EXPECT_EQ(Emulation()->pageable_copies, 0);
  }
}

// A prefill step submits once for each layer, and token masks can be megabytes.
TEST_P(GpuStream, DoesNotWaitForManySubmissionsOrALargeUpload) {
  const auto device = Open();
  Stream& stream = device->stream();
  std::vector<int32_t> values(1 << 19);
  const std::span<int32_t> array = AllocateArray<int32_t>(*device, values.size()).value();
  stream.Upload(std::as_bytes(std::span(values)), array.data());
  std::vector<int32_t> seen(70, -1);
  for (int32_t layer = 0; layer < std::ssize(seen); ++layer) {
    stream.Upload(std::as_bytes(std::span(&layer, 1)), array.data());
    stream.PublishWrites();
    stream.Download(array.data(), std::as_writable_bytes(std::span(&seen[layer], 1)));
  }
  std::ranges::fill(values, 7);
  stream.Download(array.data(), std::as_writable_bytes(std::span(values)));
  const Event earlier = stream.Record();
  const Event later = stream.Record();
  if (Emulation() != nullptr) {
    EXPECT_EQ(Emulation()->stream_waits, 0);
    EXPECT_EQ(Emulation()->pageable_copies, 0);
  }
  ASSERT_EQ(stream.Wait(later), absl::OkStatus());
  for (int layer = 0; layer < std::ssize(seen); ++layer) EXPECT_EQ(seen[layer], layer);
  EXPECT_EQ(values.front(), 69);
  EXPECT_EQ(values.back(), 0);
  EXPECT_EQ(stream.Wait(earlier), absl::OkStatus());
}

TEST_P(GpuStream, UploadsMoreThanItPins) {
  const auto device = Open();
  // Many of the first size pass the limit together, and the second passes it alone.
  for (const auto& [count, times] : {std::pair(1 << 20, 20), {3 << 20, 1}}) {
    std::vector<int32_t> values(count);
    const auto tensor = AllocateTensor<int32_t>(*device, 1, count).value();
    for (int time = 0; time < times; ++time) {
      values.back() = time + 1;
      device->stream().Upload(std::as_bytes(std::span(values)), tensor.data);
    }
    values.back() = 0;
    EXPECT_EQ(check::ToHost(*device, tensor).back(), times);
  }
}

TEST_P(GpuStream, ReportsAnErrorInsteadOfResults) {
  const auto device = Open();
  const TensorView logits = check::Inputs(*device, 1).RandomTensor(1, 300).value();
  const SampleRequest too_many{.top_logprobs = 200};
  Sampled result{.token = -1};
  device->sampling().Sample(logits, {&too_many, 1}, {&result, 1}, nullptr);
  EXPECT_THAT(device->stream().Synchronize().ToString(), testing::HasSubstr("at most 128"));
  EXPECT_EQ(result.token, -1);
}

TEST_P(GpuStream, DispatchesTwoOutstandingStepsAndCountsThemApart) {
  const auto group = ep::TcpProcessGroup::Listen(0, 1, "").value();
  const auto reference = MakeReferenceDevice(1);
  const auto device = Open();
  const ep::MoeLayer layer(*device, 0, 1);
  const auto dispatcher = ep::OpenDispatcher(*device, *group, ep::MoeLayer::Options());
  const std::vector<std::vector<ep::MoeLayer::Batch>> steps = {
      {layer.Route(4, 1), layer.Route(3, 2)}, {layer.Route(0, 3), layer.Route(9, 4)}};
  std::vector<Event> done;
  for (const auto& batches : steps) {
    layer.QueueStep(*dispatcher, batches);
    done.push_back(device->stream().Record());
  }
  if (Emulation() != nullptr) {
    EXPECT_EQ(Emulation()->stream_waits, 0);
  }
  for (const auto& [event, tokens] : {std::pair(done[0], 7), {done[1], 9}}) {
    ASSERT_EQ(device->stream().Wait(event), absl::OkStatus());
    const ep::DispatchStats stats = dispatcher->CollectStep().value();
    EXPECT_THAT(stats.tokens_by_nodes, testing::ElementsAre(0, tokens, 0));
    EXPECT_THAT(stats.received, testing::ElementsAre(0, tokens * ep::MoeLayer::kTopK));
  }
  const ep::MoeLayer expected(*reference, 0, 1);
  EXPECT_LE(
      check::RelativeError(check::ToHost(*device, steps[0][0].out), expected.RunLocally(4, 1)),
      check::kChainTolerance);
  EXPECT_LE(
      check::RelativeError(check::ToHost(*device, steps[1][1].out), expected.RunLocally(9, 4)),
      check::kChainTolerance);
}

INSTANTIATE_TEST_SUITE_P(, GpuStream, testing::Values("sm80"), TierName);

}  // namespace
}  // namespace tandem::kernels::cuda
