#include "prefill/disk/tier.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <fstream>
#include <future>
#include <iterator>
#include <list>
#include <numeric>

#include "base/random.h"
#include "prefill/disk/entry.h"
#include "tests/transport/pool.h"
#include "worker/page_keys.h"

namespace tandem::prefill {
namespace {

std::string KeyText(const engine::PageKey& key) {
  return fmt::format("{:02x}", fmt::join(key, ""));
}

// The expected keys are from Python's hashlib, by the formula in docs/caching.md.
TEST(PageKeys, AreThoseOfFormat1) {
  std::vector groups(3, CacheGroup{.format = "mla-bf16", .row_bytes = 1152});
  groups.back().drafter = true;
  const engine::PageKey root = worker::RootKey("5c0f-9b21 cpu avx2", CacheLayout(groups), "salt");
  std::vector<Token> prompt(192);
  std::iota(prompt.begin(), prompt.end(), 1000);
  const auto plain = worker::PageKeys(root, prompt, /*lookahead_tokens=*/0);
  const auto drafted = worker::PageKeys(root, prompt, /*lookahead_tokens=*/1);
  ASSERT_EQ(plain.size(), 3);
  ASSERT_EQ(drafted.size(), 2);
  EXPECT_EQ(KeyText(plain.back()),
            "251468c201728b307c8bba8e980b947573d882e04d3161dbd47a9d2877019ac2");
  EXPECT_EQ(KeyText(drafted.back()),
            "40b9a92e05c1fb5a79a26cb41378944fac44b77aca9a79b32af0a618bdf0fe92");
}

// The parameter says whether the memory is reached through staging buffers, as a GPU's is.
class MixedDiskTier : public testing::TestWithParam<bool> {
 protected:
  static constexpr int kPoolPages = 6;
  static constexpr int kSlots = 2;

  void TearDown() override { std::filesystem::remove_all(folder); }

  engine::KvCache CacheOver(const transport::Pool& pool) {
    const KvMemory& memory = GetParam() ? gpus.emplace_back(pool.memory()).memory() : pool.memory();
    return {layout, memory.bytes(), kPoolPages, kSlots, memory.staging()};
  }
  std::unique_ptr<DiskTier> OpenTier(engine::KvCache& kv, worker::Inbox& inbox) const {
    return DiskTier::Open(
               {.folder = folder, .max_bytes = 1 << 20, .read_timeout = transport::kLongTimeout},
               kv, inbox)
        .value();
  }

  const CacheLayout layout{{{.row_bytes = 7},
                            {.kind = CacheGroup::Kind::kState, .row_bytes = 99},
                            {.row_bytes = 11, .tokens_per_row = 4},
                            {.row_bytes = 13, .tokens_per_row = 128},
                            {.row_bytes = 5, .drafter = true}}};
  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / fmt::format("tandem-{:x}", RandomBits());
  const std::vector<engine::PageKey> keys{{1}, {2}, {3}};
  std::list<transport::FakeGpu> gpus;
};

TEST_P(MixedDiskTier, AnEntryHoldsAPageOfEveryPagedGroupAndNoState) {
  transport::Pool written(layout, kPoolPages, kSlots);
  written.Randomize(1);
  {
    engine::KvCache kv = CacheOver(written);
    worker::Inbox inbox;
    // A new pool hands out pages 0, 1 and 2.
    const engine::PageLease lease = kv.pool().Reserve(3 * kPageTokens).value();
    OpenTier(kv, inbox)->Store(lease, keys, {0, 1, 2}, CacheFolder::Time::clock::now());
  }
  std::string expected;
  for (const int group : {0, 2, 3, 4}) {
    for (const std::byte byte : written.Page(group, 1)) expected += static_cast<char>(byte);
  }
  ASSERT_EQ(expected.size(), 64 * 7 + 16 * 11 + 13 + 64 * 5);
  std::ifstream file(EntryPath(folder / "tandem-kv-1", keys[1]), std::ios::binary);
  file.seekg(kEntryHeaderBytes);
  EXPECT_EQ(std::string(std::istreambuf_iterator<char>(file), {}), expected);

  const transport::Pool read(layout, kPoolPages, kSlots);
  engine::KvCache kv = CacheOver(read);
  worker::Inbox inbox;
  std::promise<int> loaded;
  std::future<int> count = loaded.get_future();
  const auto tier = OpenTier(kv, inbox);
  const std::vector pages{engine::PageId{5}, engine::PageId{0}, engine::PageId{3}};
  const auto load =
      tier->reader().Begin(keys, pages, [&](int filled) { loaded.set_value(filled); });
  ASSERT_EQ(count.get(), 3);
  const transport::Pool copied(layout, kPoolPages, kSlots);
  for (const int group : {0, 2, 3, 4}) {
    for (int i = 0; i < 3; ++i) {
      std::ranges::copy(written.Page(group, i),
                        copied.memory().Block(group, static_cast<int>(pages[i])).begin());
    }
  }
  EXPECT_TRUE(read == copied);
}

INSTANTIATE_TEST_SUITE_P(, MixedDiskTier, testing::Bool());

}  // namespace
}  // namespace tandem::prefill
