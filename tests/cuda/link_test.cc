// KV links to and from a GPU's memory. tests/rdma runs this where there is an RDMA port.
#include <numeric>

#include "tests/cuda/support.h"
#include "tests/transport/pool.h"
#include "transport/kv/receiver.h"
#include "transport/kv/sender.h"

namespace tandem::transport {
namespace {

using GpuLink = kernels::cuda::OnEachTier;

// More than a staging buffer holds of the first group.
constexpr int kGpuPages = 60;

// No group needs padding, so every byte of a pool with one state slot travels. The state is larger
// than the usual staging buffer.
CacheLayout GpuLinkLayout() {
  return CacheLayout({{.row_bytes = 656},
                      {.row_bytes = 584, .tokens_per_row = 4},
                      {.kind = CacheGroup::Kind::kState, .row_bytes = 2'400'000},
                      {.row_bytes = 132, .drafter = true}});
}

void MoveAllBlocks(const std::string& link, const KvMemory& from, const KvMemory& to,
                   bool backwards) {
  std::vector<int> pages(kGpuPages);
  std::iota(pages.begin(), pages.end(), 0);
  const LinkOptions options{.choice = link, .timeout = kLongTimeout};
  const auto receiver = KvReceiver::Start(to, OpenLinks(options, to, Side::kReceiver).value(), {});
  KvSender sender(from, OpenLinks(options, from, Side::kSender).value());
  const auto reservation = (*receiver)->Expect({pages}, 0, [](const auto&) {});
  if (backwards) std::ranges::reverse(pages);
  Outcome<absl::Status> sent;
  const auto transfer =
      sender.Open(reservation->target(), {pages}, /*with_drafter=*/true, sent.Callback());
  for (int group = 0; group < from.layout().size(); ++group) transfer->Ready(group, kGpuPages);
  ASSERT_EQ(sent.Wait(), absl::OkStatus());
}

TEST_P(GpuLink, BlocksSurviveTheWayOntoAGpuAcrossItAndBack) {
  for (const std::string link : {"rdma", "shm", "tcp"}) {
    if (!CheckLinks({link}).ok()) continue;
    Pool source(GpuLinkLayout(), kGpuPages, /*state_slots=*/1);
    const Pool sink(GpuLinkLayout(), kGpuPages, /*state_slots=*/1);
    source.Randomize(1);
    const auto device = Open();
    const auto on_gpu = [&] {
      return KvMemory(GpuLinkLayout(),
                      device->memory().Allocate(sink.memory().bytes().size()).value(), kGpuPages,
                      /*state_slots=*/1, device->memory().staging());
    };
    const KvMemory first = on_gpu();
    const KvMemory second = on_gpu();
    MoveAllBlocks(link, source.memory(), first, /*backwards=*/true);
    MoveAllBlocks(link, first, second, /*backwards=*/false);
    MoveAllBlocks(link, second, sink.memory(), /*backwards=*/true);
    EXPECT_TRUE(std::ranges::equal(source.memory().bytes(), sink.memory().bytes())) << link;
  }
}

// A prefill worker queues its next step before the last one's KV has left.
TEST_P(GpuLink, ATransferWaitsForItsOwnWritesAndForNoLaterOnes) {
  if (kernels::cuda::Emulation() == nullptr)
    GTEST_SKIP() << "a real GPU does not wait for the host";
  const CacheLayout layout(std::vector{CacheGroup{.row_bytes = 4}});
  const auto device = Open();
  const std::span<std::byte> page = device->memory().Allocate(layout.MemoryBytes(1, 0)).value();
  const KvMemory from(layout, page, /*pages=*/1, /*state_slots=*/0, device->memory().staging());
  const Pool sink(layout, /*pages=*/1);
  const LinkOptions options{.choice = "tcp", .timeout = kLongTimeout};
  const auto receiver = KvReceiver::Start(
      sink.memory(), OpenLinks(options, sink.memory(), Side::kReceiver).value(), {});
  const auto publish = [&](int value) {
    device->stream().Upload(std::vector(page.size(), static_cast<std::byte>(value)), page.data());
    device->stream().PublishWrites();
  };
  // The later rounds use the fences' events again.
  for (int round = 0; round < 3; ++round) {
    for (int i = 0; i < 600; ++i) publish(0);
    KvSender sender(from, OpenLinks(options, from, Side::kSender).value(), /*threaded=*/false);
    const auto reservation = (*receiver)->Expect({{0}}, 0, [](const auto&) {});
    Outcome<absl::Status> sent;
    const auto transfer = sender.Open(reservation->target(), {{0}}, false, sent.Callback());
    publish(1);
    transfer->Ready(/*group=*/0, /*pages=*/1);
    // The emulated GPU runs only what is waited for, so this write shows if the sender waits for
    // it.
    publish(2);
    while (sender.peers()[0]->Work()) {
    }
    ASSERT_EQ(sent.Wait(), absl::OkStatus());
    EXPECT_EQ(std::ranges::count(sink.memory().Block(0, 0), std::byte{1}), std::ssize(page))
        << round;
  }
}

INSTANTIATE_TEST_SUITE_P(, GpuLink, testing::Values("sm80"), kernels::cuda::TierName);

}  // namespace
}  // namespace tandem::transport
