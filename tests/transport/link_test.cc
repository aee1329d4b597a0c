#include "transport/kv/rdma/link.h"

#include <gmock/gmock.h>

#include <deque>
#include <numeric>
#include <thread>

#include "base/stopwatch.h"
#include "tests/transport/pool.h"
#include "tests/transport/strangers.h"
#include "transport/kv/frames.h"
#include "transport/kv/receiver.h"
#include "transport/kv/selfcheck.h"
#include "transport/kv/sender.h"
#include "transport/kv/stream_link.h"

namespace tandem::transport {
namespace {

constexpr int kGroups = 3;
constexpr int kPages = 40;
// It is odd, so that pages straddle the end of the ring.
constexpr size_t kPageBytes = 41'003;
constexpr bool kWithDrafter = true;

// Paged groups of one size. If there are several, the last is the drafter's.
CacheLayout UniformLayout(int groups = kGroups, size_t page_bytes = kPageBytes) {
  std::vector list(
      groups,
      CacheGroup{.format = "uniform", .row_bytes = page_bytes, .tokens_per_row = kPageTokens});
  list.back().drafter = groups > 1;
  return CacheLayout(std::move(list));
}

// A model with every kind of group. The second state is larger than the usual staging buffer.
std::vector<CacheGroup> MixedGroups(bool with_drafter) {
  constexpr auto kState = CacheGroup::Kind::kState;
  std::vector<CacheGroup> groups{{.format = "mla", .row_bytes = 656},
                                 {.format = "index", .row_bytes = 132},
                                 {.kind = kState, .format = "window", .row_bytes = 74'753},
                                 {.format = "csa", .row_bytes = 584, .tokens_per_row = 4},
                                 {.format = "hca", .row_bytes = 585, .tokens_per_row = 128},
                                 {.kind = kState, .format = "partial", .row_bytes = 2'200'001}};
  if (with_drafter) {
    groups.push_back({.format = "mla", .row_bytes = 657, .drafter = true});
    groups.push_back({.kind = kState, .format = "window", .row_bytes = 301, .drafter = true});
  }
  return groups;
}

using Arrived = Outcome<absl::StatusOr<Arrival>>;
using Sent = Outcome<absl::Status>;

std::vector<int> AllPages() {
  std::vector<int> pages(kPages);
  std::iota(pages.begin(), pages.end(), 0);
  return pages;
}

// A NIC's send queue is easily filled, but soft-RoCE's is not, so the tests make it short.
LinkOptions OptionsFor(const std::string& choice, Timeouts::Duration timeout = kLongTimeout) {
  return {choice, {.queue_depth = 3}, timeout};
}

Links SendingLinks(const std::string& choice, const KvMemory& memory) {
  return OpenLinks(OptionsFor(choice), memory, Side::kSender).value();
}

std::unique_ptr<KvReceiver> StartReceiver(const std::string& choice, const KvMemory& memory,
                                          const Address& address = {"127.0.0.1", 0}) {
  Links links = OpenLinks(OptionsFor(choice), memory, Side::kReceiver).value();
  return KvReceiver::Start(memory, std::move(links), {address}).value();
}

GateAddress GateOf(const KvReceiver& receiver) {
  return {receiver.endpoints()[0].address, receiver.secret()};
}

// tests/rdma runs these where there is an RDMA port.
std::vector<std::string> UsableLinks() {
  if (CheckLinks({"rdma"}).ok()) return {"rdma", "shm", "tcp"};
  return {"shm", "tcp"};
}

class EachLink : public testing::TestWithParam<std::string> {
 protected:
  EachLink() { source.Randomize(1); }

  std::unique_ptr<KvReceiver> Listen(const Address& address = {"127.0.0.1", 0}) {
    return StartReceiver(GetParam(), sink.memory(), address);
  }

  static void ReadyAll(Transfer& transfer, int pages, int groups = kGroups) {
    for (int group = 0; group < groups; ++group) transfer.Ready(group, pages);
  }

  // Connects to the receiver's socket, and proves nothing.
  Descriptor ConnectAsStranger() const {
    const auto streams =
        GetParam() == "shm" ? MakeShmLink(kLongTimeout) : MakeTcpLink(kLongTimeout);
    return streams->OpenSocket(receiver->endpoints()[0].address).value();
  }

  // Sends one page to the sink's last.
  absl::Status SendOnePage() {
    Sent sent;
    const auto reservation = receiver->Expect({{kPages - 1}}, 0, Arrived().Callback());
    const auto transfer = sender.Open(reservation->target(), {{0}}, kWithDrafter, sent.Callback());
    ReadyAll(*transfer, 1);
    return sent.Wait();
  }

  Pool source{UniformLayout(), kPages};
  Pool sink{UniformLayout(), kPages};
  std::unique_ptr<KvReceiver> receiver = Listen();
  Links links = SendingLinks(GetParam(), source.memory());
  KvSender sender{source.memory(), links};
  Arrived arrived;
  Sent sent;
};

TEST_P(EachLink, PassesItsSelfCheck) {
  EXPECT_EQ(SelfCheckLink(OptionsFor(GetParam())), absl::OkStatus());
}

TEST_P(EachLink, AGroupTravelsBeforeTheNextIsReady) {
  const auto reservation = receiver->Expect({{5, 2}}, 0, arrived.Callback());
  const auto transfer = sender.Open(reservation->target(), {{1, 7}}, kWithDrafter, sent.Callback());
  transfer->Ready(0, 2);
  while (sink.Page(0, 5) != source.Page(0, 1) || sink.Page(0, 2) != source.Page(0, 7)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  EXPECT_TRUE(sink.Untouched(1, 5));
  EXPECT_FALSE(arrived.known());

  ReadyAll(*transfer, 2);
  ASSERT_TRUE(arrived.Wait().ok());
  EXPECT_EQ(arrived.Wait()->link, GetParam());
  EXPECT_TRUE(arrived.Wait()->with_drafter);
  EXPECT_EQ(arrived.Wait()->bytes, kPageBytes * 2 * kGroups);
  EXPECT_TRUE(sent.Wait().ok());
}

TEST_P(EachLink, SkippedPagesAndUnsentDrafterGroupsStayAsTheyAre) {
  const auto reservation = receiver->Expect({{0, 1, 2}}, 2, arrived.Callback());
  const auto transfer =
      sender.Open(reservation->target(), {{3, 4, 5}}, !kWithDrafter, sent.Callback());
  ReadyAll(*transfer, 3);
  ASSERT_TRUE(arrived.Wait().ok());
  EXPECT_FALSE(arrived.Wait()->with_drafter);
  EXPECT_TRUE(sink.Page(1, 2) == source.Page(1, 5));
  EXPECT_TRUE(sink.Untouched(0, 0) && sink.Untouched(1, 1) && sink.Untouched(2, 2));
}

TEST_P(EachLink, InterleavedTransfersLandInTheirOwnPages) {
  constexpr int kEach = 8;
  for (uint32_t seed = 0; seed < 5; ++seed) {
    sink.Wipe();
    std::mt19937 random(seed);
    std::vector<int> from = AllPages();
    std::vector<int> to = AllPages();
    std::shuffle(from.begin(), from.end(), random);
    std::shuffle(to.begin(), to.end(), random);
    std::vector<Arrived> arrivals(kPages / kEach);
    std::vector<std::unique_ptr<Reservation>> reservations;
    std::vector<std::unique_ptr<Transfer>> transfers;
    for (int i = 0; i < kPages; i += kEach) {
      reservations.push_back(receiver->Expect({std::vector(to.begin() + i, to.begin() + i + kEach)},
                                              0, arrivals[i / kEach].Callback()));
      transfers.push_back(sender.Open(reservations.back()->target(),
                                      {std::vector(from.begin() + i, from.begin() + i + kEach)},
                                      kWithDrafter, Sent().Callback()));
    }
    for (int i = 0; i < 40; ++i) {
      transfers[random() % transfers.size()]->Ready(random() % kGroups, random() % kEach);
    }
    for (const auto& transfer : transfers) ReadyAll(*transfer, kEach);
    for (const Arrived& arrival : arrivals) ASSERT_TRUE(arrival.Wait().ok());
    for (int i = 0; i < kGroups * kPages; ++i) {
      ASSERT_TRUE(sink.Page(i / kPages, to[i % kPages]) ==
                  source.Page(i / kPages, from[i % kPages]));
    }
  }
}

TEST_P(EachLink, NoWriteLandsOnceAReservationIsGone) {
  for (int round = 0; round < 20; ++round) {
    Sent outcome;
    auto reservation = receiver->Expect({AllPages()}, 0, Arrived().Callback());
    const auto transfer =
        sender.Open(reservation->target(), {AllPages()}, kWithDrafter, outcome.Callback());
    ReadyAll(*transfer, kPages, kGroups - 1);
    // Each round revokes at another point of the transfer.
    std::this_thread::sleep_for(std::chrono::microseconds(50 * round));
    reservation.reset();
    sink.Wipe();
    ReadyAll(*transfer, kPages);
    EXPECT_TRUE(absl::IsCancelled(outcome.Wait())) << outcome.Wait();
    ASSERT_TRUE(sink.Untouched()) << "round " << round;
  }
  EXPECT_TRUE(SendOnePage().ok());
}

TEST_P(EachLink, PagesThatTheSenderReusesNeverArriveAsATransfer) {
  Pool original(UniformLayout(), kPages);
  original.Randomize(1);
  // The padding between groups does not travel.
  sink.Randomize(1);
  for (int i = 0; i < kGroups * kPages; ++i) {
    std::ranges::fill(sink.memory().Block(i / kPages, i % kPages), kUntouched);
  }
  for (int round = 0; round < 20; ++round) {
    Arrived outcome;
    std::ranges::copy(original.memory().bytes(), source.memory().bytes().begin());
    const auto reservation = receiver->Expect({AllPages()}, 0, outcome.Callback());
    auto transfer =
        sender.Open(reservation->target(), {AllPages()}, kWithDrafter, Sent().Callback());
    ReadyAll(*transfer, kPages);
    std::this_thread::sleep_for(std::chrono::microseconds(200 * round));
    transfer.reset();
    source.Wipe();
    if (outcome.Wait().ok()) {
      ASSERT_TRUE(sink == original);
    } else {
      ASSERT_TRUE(absl::IsCancelled(outcome.Wait().status()));
    }
  }
}

TEST_P(EachLink, ASenderThatVanishesFailsItsTransfer) {
  const auto reservation = receiver->Expect({{0}}, 0, arrived.Callback());
  auto connection = links.front()->Connect(GateOf(*receiver), source.memory(), {});
  BlockGrant grant(source.memory(), {{0}});
  ASSERT_TRUE((*connection)->Send({reservation->target().ticket}, {0, 0, 1}, grant).ok());
  connection->reset();
  EXPECT_TRUE(absl::IsUnavailable(arrived.Wait().status()));
}

TEST_P(EachLink, AReceiverThatIsGoneFailsTheTransferAndItsSuccessorIsReached) {
  ASSERT_TRUE(SendOnePage().ok());
  const Target target{.endpoints = receiver->endpoints(), .secret = receiver->secret()};
  receiver.reset();
  const auto transfer = sender.Open(target, {{0}}, kWithDrafter, sent.Callback());
  EXPECT_NE(Message(sent.Wait()).find(target.endpoints[0].address), std::string::npos);

  receiver = GetParam() != "shm" ? Listen(*Address::Parse(target.endpoints[0].address)) : Listen();
  EXPECT_TRUE(SendOnePage().ok());
}

TEST_P(EachLink, PagesOfAnotherSizeAreRefused) {
  const Pool other(UniformLayout(kGroups, kPageBytes + 1), 1);
  KvSender other_sender(other.memory(), SendingLinks(GetParam(), other.memory()));
  const auto reservation = receiver->Expect({{0}}, 0, arrived.Callback());
  const auto transfer =
      other_sender.Open(reservation->target(), {{0}}, kWithDrafter, sent.Callback());
  ReadyAll(*transfer, 1);
  EXPECT_EQ(Message(arrived.Wait().status()),
            "the sender's KV has another layout than this worker's: 3 cache groups of uniform, "
            "with 123009 bytes in a page");
  EXPECT_FALSE(sent.Wait().ok());
  EXPECT_TRUE(SendOnePage().ok());
}

TEST_P(EachLink, MorePagesThanWereReservedAreRefused) {
  const auto reservation = receiver->Expect({{0}}, 0, arrived.Callback());
  const auto transfer = sender.Open(reservation->target(), {{0, 1}}, kWithDrafter, sent.Callback());
  ReadyAll(*transfer, 2);
  EXPECT_FALSE(sent.Wait().ok());
  EXPECT_TRUE(absl::IsDataLoss(arrived.Wait().status()));
  EXPECT_TRUE(sink.Untouched());
}

TEST_P(EachLink, FewerPagesThanWereReservedAreRefused) {
  const auto reservation = receiver->Expect({{0, 1}}, 0, arrived.Callback());
  const auto transfer = sender.Open(reservation->target(), {{0}}, kWithDrafter, sent.Callback());
  ReadyAll(*transfer, 1);
  EXPECT_FALSE(sent.Wait().ok());
  EXPECT_TRUE(absl::IsDataLoss(arrived.Wait().status()));
}

TEST_P(EachLink, RevokingOneTransferHarmsNoOther) {
  const auto kept = receiver->Expect({{0, 1}}, 0, arrived.Callback());
  auto revoked = receiver->Expect({{2, 3}}, 0, Arrived().Callback());
  const auto first = sender.Open(kept->target(), {{4, 5}}, kWithDrafter, Sent().Callback());
  const auto second = sender.Open(revoked->target(), {{6, 7}}, kWithDrafter, sent.Callback());
  ReadyAll(*first, 1);
  ReadyAll(*second, 1);
  ASSERT_TRUE(SendOnePage().ok());
  revoked.reset();
  ReadyAll(*second, 2);
  ReadyAll(*first, 2);
  EXPECT_TRUE(absl::IsCancelled(sent.Wait()));
  EXPECT_TRUE(arrived.Wait().ok());
  EXPECT_TRUE(sink.Page(2, 1) == source.Page(2, 5) && sink.Untouched(2, 3));
}

TEST_P(EachLink, ABadSenderLosesItsConnectionAndNothingElse) {
  const auto reservation = receiver->Expect({{0, 1}}, 0, arrived.Callback());
  const auto transfer = sender.Open(reservation->target(), {{4, 5}}, kWithDrafter, sent.Callback());
  ReadyAll(*transfer, 1);
  const auto streams = GetParam() == "shm" ? MakeShmLink(kLongTimeout) : MakeTcpLink(kLongTimeout);
  std::mt19937 random(1);
  for (int round = 0; round < 12; ++round) {
    const auto own = receiver->Expect({{2}}, 0, Arrived().Callback());
    const BlockRange ranges[] = {{0, 0, 2},       {0, 1, 1},  {0, -1, 1},
                                 {kGroups, 0, 1}, {0, 0, -5}, {0, 0, 1}};
    std::vector frames(2, Frame::Make(Frame::Kind::kBlocks, {own->target().ticket},
                                      sink.memory().layout(), ranges[round % 6]));
    const std::span<std::byte> bytes = std::as_writable_bytes(std::span(frames));
    if (round > 5) std::ranges::generate(bytes, [&] { return static_cast<std::byte>(random()); });
    const auto stream = streams->OpenStream(GateOf(*receiver)).value();
    // The one good frame is cut off.
    ASSERT_TRUE(stream->MoveAll(Direction::kWrite, round == 5 ? bytes.first(39) : bytes, {}).ok());
    if (round == 5) continue;
    std::byte answer{};
    const absl::Status end = stream->MoveAll(Direction::kRead, {&answer, 1}, kLongTimeout);
    EXPECT_THAT(std::string(Message(end)), testing::ContainsRegex("closed|broke")) << round;
  }
  ReadyAll(*transfer, 2);
  EXPECT_TRUE(sent.Wait().ok());
  for (int page = 2; page < kPages; ++page) EXPECT_TRUE(sink.Untouched(0, page));
}

// On shm, a descriptor would come with a byte. On rdma, so would the pool's key.
TEST_P(EachLink, AStrangerGetsNoByteAndWritesNothingEvenWithATicket) {
  const auto reservation = receiver->Expect({{0}}, 0, arrived.Callback());
  Handshake greeting;
  Frame frame = Frame::Make(Frame::Kind::kBlocks, {reservation->target().ticket},
                            sink.memory().layout(), {0, 0, 1});
  for (const std::span<std::byte> opening : {greeting.bytes(), frame.bytes()}) {
    std::vector<std::byte> bytes(opening.begin(), opening.end());
    bytes.resize(1000);
    const Descriptor stranger = ConnectAsStranger();
    ASSERT_EQ(MoveBytes(stranger, Direction::kWrite, bytes).value(), bytes.size());
    EXPECT_EQ(BytesUntilClosed(stranger), 0);
  }
  EXPECT_TRUE(sink.Untouched());
  EXPECT_FALSE(arrived.known());
}

TEST_P(EachLink, ASenderWithAnotherReceiversSecretIsRefused) {
  const auto reservation = receiver->Expect({{0}}, 0, arrived.Callback());
  Target target = reservation->target();
  target.secret = Listen()->secret();
  const auto transfer = sender.Open(target, {{0}}, kWithDrafter, sent.Callback());
  ReadyAll(*transfer, 1);
  EXPECT_THAT(std::string(Message(sent.Wait())), testing::HasSubstr("did not accept the secret"));
  EXPECT_TRUE(sink.Untouched());
  EXPECT_TRUE(SendOnePage().ok());
}

TEST_P(EachLink, IdleStrangersTakeNoThreadAndKeepNoSenderOut) {
  const int threads = CountThreads();
  std::vector<Descriptor> strangers(3 * LobbyOptions().capacity);
  for (Descriptor& stranger : strangers) stranger = ConnectAsStranger();
  EXPECT_EQ(BytesUntilClosed(strangers[2 * LobbyOptions().capacity - 1]), 0);
  EXPECT_LE(CountThreads(), threads);
  EXPECT_TRUE(SendOnePage().ok());
}

TEST_P(EachLink, ATransfersSecondsLeaveOutTheWaitForMoreKv) {
  const auto reservation = receiver->Expect({{0, 1}}, 0, arrived.Callback());
  const Stopwatch whole;
  const auto transfer = sender.Open(reservation->target(), {{0, 1}}, kWithDrafter, sent.Callback());
  ReadyAll(*transfer, 1);
  // This follows the first pages, so the link is idle once it has arrived.
  ASSERT_TRUE(SendOnePage().ok());
  const Stopwatch computing;
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  const double computing_seconds = computing.seconds();
  ReadyAll(*transfer, 2);
  const double seconds = arrived.Wait().value().seconds;
  EXPECT_GT(seconds, 0);
  EXPECT_LE(seconds, whole.seconds() - computing_seconds);
}

// Sends a random sequence in random chunks between two pools of different sizes. Afterwards the
// sink must equal a pool to which the same blocks were copied directly, so any stray write shows.
void CheckMixedTransfer(const std::string& link, uint32_t seed, bool sender_drafts,
                        bool receiver_drafts, bool sender_on_gpu, bool receiver_on_gpu) {
  std::mt19937 random(seed);
  Pool source(CacheLayout(MixedGroups(sender_drafts)), /*pages=*/70, /*state_slots=*/2);
  const Pool sink(CacheLayout(MixedGroups(receiver_drafts)), /*pages=*/61, /*state_slots=*/3);
  const Pool expected(sink.memory().layout(), sink.memory().pages(), sink.memory().state_slots());
  source.Randomize(seed);
  // The longest sequences do not fit a staging buffer.
  const int pages = seed == 0 ? 60 : 1 + static_cast<int>(random() % 60);
  const int skip_pages = seed == 0 ? 0 : static_cast<int>(random() % pages);
  const auto choose_blocks = [&](const KvMemory& memory) {
    SequenceBlocks blocks{std::vector<int>(memory.pages()),
                          static_cast<int>(random() % memory.state_slots())};
    std::iota(blocks.pages.begin(), blocks.pages.end(), 0);
    std::shuffle(blocks.pages.begin() + 5, blocks.pages.end(), random);
    blocks.pages.resize(pages);
    return blocks;
  };
  const SequenceBlocks from = choose_blocks(source.memory());
  const SequenceBlocks to = choose_blocks(sink.memory());
  const bool with_drafter = sender_drafts && receiver_drafts;

  Arrived arrived;
  FakeGpu source_gpu(source.memory());
  FakeGpu sink_gpu(sink.memory());
  const auto receiver = StartReceiver(link, receiver_on_gpu ? sink_gpu.memory() : sink.memory());
  const KvMemory& sender_memory = sender_on_gpu ? source_gpu.memory() : source.memory();
  KvSender sender(sender_memory, SendingLinks(link, sender_memory));
  const auto reservation = receiver->Expect(to, skip_pages, arrived.Callback());
  const auto transfer = sender.Open(reservation->target(), from, with_drafter, Sent().Callback());
  const CacheLayout& layout = source.memory().layout();
  for (int ready = 0; ready < pages;) {
    ready = std::min(pages, ready + (seed == 0 ? 55 : static_cast<int>(random() % 20)));
    for (int group = 0; group < layout.size(); ++group) transfer->Ready(group, ready);
  }
  ASSERT_EQ(arrived.Wait().status(), absl::OkStatus());

  uint64_t bytes = 0;
  for (int group = 0; group < (with_drafter ? 8 : 6); ++group) {
    const auto copy = [&](int from_block, int to_block) {
      const std::span<std::byte> block = source.memory().Block(group, from_block);
      std::ranges::copy(block, expected.memory().Block(group, to_block).begin());
      bytes += block.size();
    };
    if (!layout[group].paged()) copy(from.state_slot, to.state_slot);
    for (int i = skip_pages; i < pages && layout[group].paged(); ++i) {
      copy(from.pages[i], to.pages[i]);
    }
  }
  EXPECT_TRUE(sink == expected);
  EXPECT_EQ(arrived.Wait()->bytes, bytes);
  EXPECT_EQ(arrived.Wait()->with_drafter, with_drafter);
}

TEST_P(EachLink, CarriesEveryKindOfGroupBetweenPoolsWithAndWithoutADrafter) {
  for (uint32_t seed = 0; seed < 5; ++seed) {
    SCOPED_TRACE(seed);
    CheckMixedTransfer(GetParam(), seed, /*sender_drafts=*/seed % 2 == 0,
                       /*receiver_drafts=*/seed % 4 < 2, /*sender_on_gpu=*/false,
                       /*receiver_on_gpu=*/false);
  }
}

TEST_P(EachLink, CarriesEveryKindOfGroupThroughStagingBuffers) {
  for (uint32_t seed = 0; seed < 3; ++seed) {
    SCOPED_TRACE(seed);
    CheckMixedTransfer(GetParam(), seed, /*sender_drafts=*/true, /*receiver_drafts=*/true,
                       /*sender_on_gpu=*/seed != 1, /*receiver_on_gpu=*/seed != 2);
  }
}

TEST_P(EachLink, StateIsSentOnlyAfterTheLastChunk) {
  const CacheLayout layout(
      {{.kind = CacheGroup::Kind::kState, .row_bytes = 100}, {.row_bytes = 2}});
  Pool from(layout, /*pages=*/2, /*state_slots=*/1);
  const Pool to(layout, /*pages=*/2, /*state_slots=*/2);
  from.Randomize(1);
  const auto own_receiver = StartReceiver(GetParam(), to.memory());
  KvSender own_sender(from.memory(), SendingLinks(GetParam(), from.memory()));
  const auto reservation = own_receiver->Expect({{0, 1}, 1}, 0, arrived.Callback());
  const auto transfer =
      own_sender.Open(reservation->target(), {{0, 1}, 0}, !kWithDrafter, sent.Callback());
  ReadyAll(*transfer, 1, layout.size());
  // Groups travel in order, so a state that was sent now would arrive before this page.
  while (to.Page(1, 0) != from.Page(1, 0))
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_TRUE(to.Untouched(0, 1));

  std::ranges::fill(from.memory().Block(0, 0), std::byte{7});
  ReadyAll(*transfer, 2, layout.size());
  ASSERT_TRUE(arrived.Wait().ok());
  EXPECT_EQ(to.Page(0, 1), std::vector(100, std::byte{7}));
  EXPECT_TRUE(to.Untouched(0, 0));
}

TEST_P(EachLink, ALayoutThatDiffersInAnyFieldIsRefused) {
  const std::vector<CacheGroup> groups{{.format = "a", .row_bytes = 4},
                                       {.format = "b", .row_bytes = 256, .tokens_per_row = 64},
                                       {.format = "c", .row_bytes = 8, .drafter = true}};
  std::vector variants(6, groups);
  // These four keep every block's size.
  variants[0][0].format = "b";
  variants[1][1].tokens_per_row = 128;
  variants[2][1].kind = CacheGroup::Kind::kState;
  std::swap(variants[3][0], variants[3][1]);
  variants[4].erase(variants[4].begin() + 1);
  variants[5][2].row_bytes = 9;
  const Pool to(CacheLayout(groups), /*pages=*/2);
  const auto own_receiver = StartReceiver(GetParam(), to.memory());
  for (size_t i = 0; i < variants.size(); ++i) {
    Pool from(CacheLayout(variants[i]), /*pages=*/2, /*state_slots=*/1);
    from.Randomize(1);
    Arrived outcome;
    KvSender own_sender(from.memory(), SendingLinks(GetParam(), from.memory()));
    const auto reservation = own_receiver->Expect({{0}}, 0, outcome.Callback());
    const auto transfer =
        own_sender.Open(reservation->target(), {{0}}, kWithDrafter, Sent().Callback());
    ReadyAll(*transfer, 1, from.memory().layout().size());
    EXPECT_THAT(std::string(Message(outcome.Wait().status())), testing::HasSubstr("another layout"))
        << i;
    // In the last variant only the drafter's group differs, so the others may have been written.
    EXPECT_TRUE(i < 5 ? to.Untouched() : to.Untouched(2, 0) && to.Untouched(2, 1)) << i;
  }
}

TEST_P(EachLink, ATransferThatLacksATargetGroupOrPartOfTheDraftersIsRefused) {
  const CacheLayout layout({{.row_bytes = 1},
                            {.kind = CacheGroup::Kind::kState, .row_bytes = 10},
                            {.row_bytes = 2, .drafter = true},
                            {.kind = CacheGroup::Kind::kState, .row_bytes = 20, .drafter = true}});
  const Pool from(layout, /*pages=*/1, /*state_slots=*/1);
  const Pool to(layout, /*pages=*/1, /*state_slots=*/1);
  const auto own_receiver = StartReceiver(GetParam(), to.memory());
  const Links own_links = SendingLinks(GetParam(), from.memory());
  const auto connection = own_links[0]->Connect(GateOf(*own_receiver), from.memory(), {}).value();
  BlockGrant grant(from.memory(), {{0}});
  for (int missing = 0; missing < layout.size(); ++missing) {
    Arrived outcome;
    const auto reservation = own_receiver->Expect({{0}}, 0, outcome.Callback());
    const TransferId id{reservation->target().ticket};
    for (int group = 0; group < layout.size(); ++group) {
      ASSERT_TRUE(group == missing || connection->Send(id, {group, 0, 1}, grant).ok());
    }
    EXPECT_FALSE(connection->Commit(id, /*pages_in_parts=*/0).value());
    EXPECT_EQ(Message(outcome.Wait().status()),
              fmt::format("the transfer ended without all of cache group {}", missing));
  }
}

// One of the senders that share a sequence.
struct Rank {
  Rank(const std::string& link, uint32_t seed, bool on_gpu)
      : memory(on_gpu ? gpu.memory() : pool.memory()), sender(memory, SendingLinks(link, memory)) {
    pool.Randomize(seed);
  }

  Pool pool{UniformLayout(), kPages};
  FakeGpu gpu{pool.memory()};
  const KvMemory& memory;
  KvSender sender;
};

// Cuts a sequence into random runs for three ranks, whose transfers advance in a random order. The
// sink must then equal a pool to which the same blocks were copied directly.
TEST_P(EachLink, RunsFromSeveralSendersArriveAsOneSequence) {
  struct OpenTransfer {
    std::unique_ptr<Transfer> transfer;
    int end_page = 0;
    Sent sent;
  };
  std::deque<Rank> ranks;
  for (int rank = 0; rank < 3; ++rank) ranks.emplace_back(GetParam(), rank, /*on_gpu=*/rank == 2);
  FakeGpu sink_gpu(sink.memory());
  const auto gpu_receiver = StartReceiver(GetParam(), sink_gpu.memory());
  for (uint32_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](size_t limit) { return static_cast<int>(random() % limit); };
    const int pages = 2 + below(kPages - 1);
    const int skip_pages = seed % 2 == 0 ? 0 : below(pages);
    const bool with_drafter = seed % 3 != 0;
    const int groups = with_drafter ? kGroups : kGroups - 1;
    std::vector<int> from = AllPages();
    std::vector<int> to = AllPages();
    std::shuffle(from.begin(), from.end(), random);
    std::shuffle(to.begin(), to.end(), random);
    from.resize(pages);
    to.resize(pages);
    sink.Wipe();
    const Pool expected(UniformLayout(), kPages);
    Arrived outcome;
    const auto reservation =
        (seed % 4 == 3 ? gpu_receiver : receiver)->Expect({to}, skip_pages, outcome.Callback());
    const Target& target = reservation->target();

    std::vector<OpenTransfer> open(1);
    open[0].transfer = ranks[0].sender.Open(target, {from}, with_drafter, open[0].sent.Callback());
    open[0].end_page = pages;
    for (int first = 0, end = 0; first < pages; first = end) {
      end = std::min(pages, first + 1 + below(8));
      const bool is_part = end < pages && below(4) > 0;
      Rank& rank = ranks[is_part ? below(ranks.size()) : 0];
      for (int i = std::max(first, skip_pages) * groups; i < end * groups; ++i) {
        std::ranges::copy(rank.pool.memory().Block(i % groups, from[i / groups]),
                          expected.memory().Block(i % groups, to[i / groups]).begin());
      }
      if (!is_part) continue;
      open[0].transfer->Ready(below(kGroups), first);
      open[0].transfer->LeaveToOthers(first, end);
      if (end <= skip_pages) continue;
      OpenTransfer& part = open.emplace_back();
      part.transfer = rank.sender.OpenPart(target, first, {std::vector(&from[first], &from[end])},
                                           with_drafter, part.sent.Callback());
      part.end_page = end;
    }
    for (int i = 0; i < 40; ++i) {
      const OpenTransfer& each = open[below(open.size())];
      each.transfer->Ready(below(kGroups), below(each.end_page));
    }
    std::shuffle(open.begin(), open.end(), random);
    for (const OpenTransfer& each : open) {
      EXPECT_FALSE(outcome.known());
      ReadyAll(*each.transfer, each.end_page);
      if (below(2) == 0) each.sent.Wait().IgnoreError();
    }
    for (const OpenTransfer& each : open) EXPECT_EQ(each.sent.Wait(), absl::OkStatus());
    ASSERT_EQ(outcome.Wait().status(), absl::OkStatus());
    EXPECT_TRUE(sink == expected);
    EXPECT_EQ(outcome.Wait()->bytes, kPageBytes * (pages - skip_pages) * groups);
    EXPECT_EQ(outcome.Wait()->with_drafter, with_drafter);
  }
}

// The main transfer of three pages has committed, and has left the first two to parts.
class EachLinkWithParts : public EachLink {
 protected:
  EachLinkWithParts() {
    const auto main = sender.Open(target, {{0, 1, 2}}, kWithDrafter, sent.Callback());
    main->LeaveToOthers(0, 2);
    ReadyAll(*main, 3);
    EXPECT_EQ(sent.Wait(), absl::OkStatus());
  }

  absl::Status SendPart(int first_page, int end_page, bool with_drafter = kWithDrafter) {
    Sent outcome;
    KvSender other(source.memory(), links);
    const auto part = other.OpenPart(target, first_page, {std::vector(end_page - first_page, 0)},
                                     with_drafter, outcome.Callback());
    ReadyAll(*part, end_page);
    return outcome.Wait();
  }

  std::unique_ptr<Reservation> reservation = receiver->Expect({{0, 1, 2}}, 0, arrived.Callback());
  const Target target = reservation->target();
};

TEST_P(EachLinkWithParts, ASenderMayLeaveOnceItsPartIsCommitted) {
  EXPECT_EQ(SendPart(1, 2), absl::OkStatus());
  EXPECT_EQ(SendPart(0, 1), absl::OkStatus());
  EXPECT_EQ(arrived.Wait().status(), absl::OkStatus());
}

TEST_P(EachLinkWithParts, ABlockThatIsSentTwiceFailsTheTicket) {
  EXPECT_EQ(SendPart(1, 2), absl::OkStatus());
  EXPECT_FALSE(SendPart(0, 2).ok());
  EXPECT_EQ(Message(arrived.Wait().status()), "block 1 of cache group 0 was sent twice");
}

TEST_P(EachLinkWithParts, APartWithoutTheDraftersGroupsFailsTheTicket) {
  EXPECT_FALSE(SendPart(0, 2, !kWithDrafter).ok());
  EXPECT_EQ(Message(arrived.Wait().status()), "the transfer ended without all of cache group 2");
}

TEST_P(EachLinkWithParts, ACancelledPartFailsTheTicket) {
  sender.OpenPart(target, 0, {{0}}, kWithDrafter, Sent().Callback()).reset();
  EXPECT_TRUE(absl::IsCancelled(arrived.Wait().status()));
  EXPECT_TRUE(absl::IsCancelled(SendPart(1, 2)));
  EXPECT_TRUE(sink.Untouched(0, 1));
}

TEST_P(EachLinkWithParts, ARetryIntoTheSamePagesIgnoresThePartsOfTheFirstAttempt) {
  const Sent stale_outcome;
  Rank stale(GetParam(), /*seed=*/9, /*on_gpu=*/false);
  const auto stale_part =
      stale.sender.OpenPart(target, 0, {{0, 1}}, kWithDrafter, stale_outcome.Callback());
  stale_part->Ready(0, 1);
  reservation.reset();
  const Arrived retried;
  const Sent outcomes[2];
  reservation = receiver->Expect({{0, 1, 2}}, 0, retried.Callback());
  const auto main =
      sender.Open(reservation->target(), {{0, 1, 2}}, kWithDrafter, outcomes[0].Callback());
  const auto part =
      sender.OpenPart(reservation->target(), 0, {{0, 1}}, kWithDrafter, outcomes[1].Callback());
  main->LeaveToOthers(0, 2);
  ReadyAll(*part, 2);
  EXPECT_EQ(outcomes[1].Wait(), absl::OkStatus());
  ReadyAll(*stale_part, 2);
  EXPECT_TRUE(absl::IsCancelled(stale_outcome.Wait()));
  ReadyAll(*main, 3);
  ASSERT_EQ(retried.Wait().status(), absl::OkStatus());
  for (int i = 0; i < 3 * kGroups; ++i) {
    EXPECT_TRUE(
        std::ranges::equal(sink.memory().Block(i / 3, i % 3), source.memory().Block(i / 3, i % 3)));
  }
}

// Both parts share a connection, and every block of the ticket has been sent.
TEST_P(EachLinkWithParts, APartThatBreaksBeforeItsCommitFailsTheTicket) {
  auto connection = links.front()->Connect(GateOf(*receiver), source.memory(), {}).value();
  BlockGrant grant(source.memory(), {{0, 1}});
  for (int i = 0; i < 2 * kGroups; ++i) {
    ASSERT_TRUE(connection->Send({target.ticket, 1U + i % 2}, {i / 2, i % 2, 1}, grant).ok());
  }
  EXPECT_TRUE(connection->Commit({target.ticket, 1}, /*pages_in_parts=*/0).value());
  EXPECT_FALSE(arrived.known());
  connection.reset();
  EXPECT_TRUE(absl::IsUnavailable(arrived.Wait().status()));
}

TEST_P(EachLinkWithParts, NoPartWritesOnceTheReservationIsGone) {
  KvSender other(source.memory(), links);
  const Sent outcomes[2];
  const std::unique_ptr<Transfer> parts[] = {
      sender.OpenPart(target, 0, {{0}}, kWithDrafter, outcomes[0].Callback()),
      other.OpenPart(target, 1, {{1}}, kWithDrafter, outcomes[1].Callback())};
  for (const int page : {0, 1}) {
    parts[page]->Ready(0, page + 1);
    while (sink.Untouched(0, page)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  reservation.reset();
  sink.Wipe();
  for (const int page : {0, 1}) {
    ReadyAll(*parts[page], page + 1);
    EXPECT_TRUE(absl::IsCancelled(outcomes[page].Wait()));
  }
  EXPECT_TRUE(sink.Untouched());
}

INSTANTIATE_TEST_SUITE_P(Links, EachLinkWithParts, testing::ValuesIn(UsableLinks()),
                         [](const auto& info) { return info.param; });
INSTANTIATE_TEST_SUITE_P(Links, EachLink, testing::ValuesIn(UsableLinks()),
                         [](const auto& info) { return info.param; });

TEST(LinkTimeout, AReceiverThatNeverAnswersFailsTheTransfer) {
  const Pool source(UniformLayout(1, 100), 1);
  // The system accepts the connection, and nothing ever reads from it.
  const Descriptor silent = ListenTcp({"127.0.0.1", 0}).value();
  const Target target{{{"tcp", LocalAddress(silent).value().ToString()}}};
  const LinkOptions options = OptionsFor("tcp", std::chrono::milliseconds(20));
  KvSender sender(source.memory(), OpenLinks(options, source.memory(), Side::kSender).value());
  Sent sent;
  const auto transfer = sender.Open(target, {{0}}, kWithDrafter, sent.Callback());
  transfer->Ready(0, 1);
  EXPECT_EQ(Message(sent.Wait()),
            "no link reaches the receiver; not tcp: the peer did nothing for 20 ms");
}

TEST(LinkTimeout, AReceiverThatFallsSilentAfterTheHandshakeFailsTheTransfer) {
  const Pool source(UniformLayout(1, 100), 1);
  Descriptor listener = ListenTcp({"127.0.0.1", 0}).value();
  const Target target{.endpoints = {{"tcp", LocalAddress(listener).value().ToString()}},
                      .secret = NewSecret()};
  std::vector<Descriptor> unread;
  const auto gate =
      OpenGate(std::move(listener), target.secret, {},
               [&](Descriptor socket, uint64_t) { unread.push_back(std::move(socket)); });
  KvSender sender(source.memory(), {MakeTcpLink(std::chrono::milliseconds(200))});
  Sent sent;
  const auto transfer = sender.Open(target, {{0}}, kWithDrafter, sent.Callback());
  transfer->Ready(0, 1);
  EXPECT_THAT(std::string(Message(sent.Wait())),
              testing::EndsWith("the peer did nothing for 200 ms"));
}

TEST(LinkTimeout, ASenderThatClosesDoesNotWaitForAHandshake) {
  const Pool source(UniformLayout(1, 100), 1);
  const Descriptor silent = ListenTcp({"127.0.0.1", 0}).value();
  Sent sent;
  {
    KvSender sender(source.memory(), {MakeTcpLink(std::chrono::hours(1))});
    const auto transfer = sender.Open({{{"tcp", LocalAddress(silent).value().ToString()}}}, {{0}},
                                      kWithDrafter, sent.Callback());
    ASSERT_TRUE(WaitForSocket(silent, Direction::kRead, kLongTimeout).ok());
  }
  EXPECT_THAT(std::string(Message(sent.Wait())), testing::EndsWith("the caller is closing"));
}

TEST(LinkTimeout, ASenderThatStallsWithinABlockFailsTheTransfer) {
  const Pool sink(UniformLayout(1, 100), 1);
  const auto tcp = MakeTcpLink(std::chrono::milliseconds(20));
  const auto receiver = KvReceiver::Start(sink.memory(), {tcp}, {}).value();
  Arrived arrived;
  const auto reservation = receiver->Expect({{0}}, 0, arrived.Callback());
  const auto stream = MakeTcpLink(kLongTimeout)->OpenStream(GateOf(*receiver)).value();
  Frame frame = Frame::Make(Frame::Kind::kBlocks, {reservation->target().ticket},
                            sink.memory().layout(), {0, 0, 1});
  ASSERT_TRUE(stream->MoveAll(Direction::kWrite, frame.bytes(), kLongTimeout).ok());
  EXPECT_EQ(Message(arrived.Wait().status()), "the peer did nothing for 20 ms");
}

TEST(TransferSeconds, CountTheTimeThatABlockIsOnItsWay) {
  const Pool sink(UniformLayout(1, 100), 1);
  const auto receiver = StartReceiver("tcp", sink.memory());
  Arrived arrived;
  const auto reservation = receiver->Expect({{0}}, 0, arrived.Callback());
  const auto stream = MakeTcpLink(kLongTimeout)->OpenStream(GateOf(*receiver)).value();
  const auto write = [&](std::span<std::byte> bytes) {
    ASSERT_TRUE(stream->MoveAll(Direction::kWrite, bytes, kLongTimeout).ok());
  };
  const auto frame = [&](Frame::Kind kind, const BlockRange& range = {}) {
    return Frame::Make(kind, {reservation->target().ticket}, sink.memory().layout(), range);
  };
  std::vector<std::byte> half(50);
  write(frame(Frame::Kind::kBlocks, {0, 0, 1}).bytes());
  write(half);
  while (sink.Untouched()) std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  write(half);
  write(frame(Frame::Kind::kCommit).bytes());
  EXPECT_GE(arrived.Wait().value().seconds, 0.05);
}

TEST(AutoLink, TakesTheBestThatReachesTheReceiver) {
  const Pool source(UniformLayout(1, 100), 1);
  const Pool sink(UniformLayout(1, 100), 1);
  const auto receiver = StartReceiver("auto", sink.memory());
  KvSender sender(source.memory(), SendingLinks("auto", source.memory()));
  std::vector<std::string> order = {"shm", "tcp"};
  if (CheckLinks({"rdma"}).ok()) order.insert(order.begin() + 1, "rdma");
  for (size_t best = 0; best < order.size(); ++best) {
    Arrived arrived;
    const auto reservation = receiver->Expect({{0}}, 0, arrived.Callback());
    Target target = reservation->target();
    for (size_t i = 0; i < best; ++i) target.endpoints[i].address += "-elsewhere";
    const auto transfer = sender.Open(target, {{0}}, kWithDrafter, Sent().Callback());
    transfer->Ready(0, 1);
    EXPECT_EQ(arrived.Wait().value().link, order[best]);
  }
}

TEST(AutoLink, LeavesALinkThatConnectsButCarriesNothingAndTriesItAgainLater) {
  const Pool source(UniformLayout(1, 100), 1);
  const Pool sink(UniformLayout(1, 100), 1);
  const Pool other_pages(UniformLayout(1, 200), 1);
  const auto receiver = StartReceiver("tcp", sink.memory());
  TicketTable other_tickets(other_pages.memory());
  const auto shm = MakeShmLink(kLongTimeout);
  const auto refuser = shm->Listen({}, receiver->secret(), other_tickets).value();
  const Endpoint failing{"shm", refuser->address()};
  KvSender sender(source.memory(), SendingLinks("auto", source.memory()));
  std::vector<int> failed;
  // In this turn a page too many breaks the good connection, which must not make the fallback
  // longer.
  constexpr int kBreak = kTransfersPerFallback / 2;
  for (int turn = 0; turn < kTransfersPerFallback + 4; ++turn) {
    Sent sent;
    const auto reservation = receiver->Expect({{0}}, 0, Arrived().Callback());
    Target target = reservation->target();
    target.endpoints.insert(target.endpoints.begin(), failing);
    const int pages = turn == kBreak ? 2 : 1;
    const auto transfer =
        sender.Open(target, {std::vector(pages, 0)}, kWithDrafter, sent.Callback());
    transfer->Ready(0, pages);
    if (!sent.Wait().ok()) failed.push_back(turn);
  }
  EXPECT_THAT(failed, testing::ElementsAre(0, kBreak, kTransfersPerFallback + 2));
}

TEST(AutoLink, NamesWhatItRefuses) {
  EXPECT_EQ(Message(CheckLinks({"udp"})), "--link 'udp' is none of auto, rdma, shm and tcp");
  EXPECT_THAT(std::string(Message(CheckLinks({"auto", {.device = "none0"}}))),
              testing::ContainsRegex("^the rdma link: .*no active RDMA port"));
}

}  // namespace
}  // namespace tandem::transport
