#include "prefill/disk/reader.h"

#include <absl/synchronization/notification.h>
#include <gmock/gmock.h>

#include <atomic>
#include <future>

namespace tandem::prefill {
namespace {

constexpr int kPages = 8;
constexpr std::chrono::hours kNoTimeout{1};

// Two cache groups with one byte in a page. The entry for page i holds i + 1.
class Loading : public testing::Test {
 protected:
  Loading() {
    for (int i = 0; i < kPages; ++i) {
      keys.push_back({static_cast<uint8_t>(i)});
      pages.push_back(engine::PageId{i});
    }
  }
  static bool Fill(const engine::PageKey& key, std::span<std::byte> page) {
    std::ranges::fill(page, static_cast<std::byte>(key[0] + 1));
    return true;
  }
  std::unique_ptr<DiskReader::Load> Begin(DiskReader& reader) {
    return reader.Begin(keys, pages, [this](int filled) { done.set_value(filled); });
  }
  std::span<const uint8_t> Group(int group) const {
    return std::span(memory).subspan(kv.memory().offset(group), kPages);
  }

  const CacheLayout layout{
      std::vector(2, CacheGroup{.row_bytes = 1, .tokens_per_row = kPageTokens})};
  std::vector<uint8_t> memory = std::vector<uint8_t>(layout.MemoryBytes(kPages, 0));
  engine::KvCache kv{layout, std::as_writable_bytes(std::span(memory)), kPages, /*state_slots=*/0};
  std::vector<engine::PageKey> keys;
  std::vector<engine::PageId> pages;
  std::promise<int> done;
  std::future<int> filled = done.get_future();
  absl::Notification disk_answers;
};

TEST_F(Loading, EndsBeforeTheFirstPageThatIsMissing) {
  DiskReader reader(
      kv, [](const auto& key, auto page) { return key[0] != 3 && Fill(key, page); }, kNoTimeout);
  const auto load = Begin(reader);
  EXPECT_EQ(filled.get(), 3);
  for (const int group : {0, 1}) {
    EXPECT_THAT(Group(group).first(4), testing::ElementsAre(1, 2, 3, 0));
  }
}

TEST_F(Loading, ADiskThatHangsTimesOutAndWritesNothingLater) {
  {
    std::atomic<int> hanging = 0;
    const auto hang = [&](const auto& key, auto page) {
      ++hanging;
      disk_answers.WaitForNotification();
      return Fill(key, page);
    };
    DiskReader reader(kv, hang, std::chrono::milliseconds(20));
    const auto load = Begin(reader);
    EXPECT_EQ(filled.get(), 0);
    // Once all of its threads hang, it does not even begin.
    while (const auto next = reader.Begin(keys, pages, [](int) {})) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    EXPECT_GT(hanging, 0);
    disk_answers.Notify();
  }
  EXPECT_THAT(memory, testing::Each(0));
}

TEST_F(Loading, ADroppedLoadLetsGoOfItsPagesAtOnce) {
  {
    std::atomic<bool> reading = false;
    const auto slow = [&](const auto& key, auto page) {
      reading = true;
      reading.notify_all();
      disk_answers.WaitForNotification();
      return Fill(key, page);
    };
    DiskReader reader(kv, slow, kNoTimeout);
    auto load = Begin(reader);
    reading.wait(false);
    load.reset();
    disk_answers.Notify();
  }
  EXPECT_THAT(memory, testing::Each(0));
}

}  // namespace
}  // namespace tandem::prefill
