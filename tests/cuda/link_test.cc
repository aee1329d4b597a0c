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

INSTANTIATE_TEST_SUITE_P(, GpuLink, testing::Values("sm80"), kernels::cuda::TierName);

}  // namespace
}  // namespace tandem::transport
