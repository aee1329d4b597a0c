#include "prefill/disk/folder.h"

#include <gmock/gmock.h>

#include <fstream>
#include <thread>

#include "base/random.h"
#include "prefill/disk/entry.h"

namespace tandem::prefill {
namespace {

namespace fs = std::filesystem;

constexpr size_t kPageBytes = 100;
constexpr uint64_t kEntryBytes = kEntryHeaderBytes + kPageBytes;

class DiskFolder : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(path); }

  static engine::PageKey Key(int number) {
    return {static_cast<uint8_t>(number), static_cast<uint8_t>(number >> 8)};
  }
  static std::vector<std::byte> Page(int number) {
    return std::vector(kPageBytes, static_cast<std::byte>(number));
  }
  CacheFolder::Time At(int second) const { return start + std::chrono::seconds(second); }
  void Write(int number) const {
    ASSERT_EQ(folder.Write(Key(number), Page(number), At(number)), absl::OkStatus());
  }
  absl::Status Read(int number) const {
    std::vector<std::byte> page(kPageBytes);
    absl::Status status = folder.Read(Key(number), page);
    EXPECT_TRUE(!status.ok() || page == Page(number));
    return status;
  }
  fs::path Entry(int number) const { return EntryPath(root, Key(number)); }
  uint64_t Bytes() const {
    uint64_t bytes = 0;
    for (const fs::directory_entry& file : fs::recursive_directory_iterator(root)) {
      if (KindByName(file) != FileKind::kForeign) bytes += file.file_size();
    }
    return bytes;
  }
  static void Put(const fs::path& file, const std::string& text) {
    fs::create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << text;
  }

  const fs::path path = fs::temp_directory_path() / fmt::format("tandem-{:x}", RandomBits());
  const fs::path root = path / "tandem-kv-1";
  const CacheFolder folder{path, 20 * kEntryBytes};
  const CacheFolder::Time start = CacheFolder::Time::clock::now() - std::chrono::hours(1);
};

TEST_F(DiskFolder, EveryFlippedByteAndEveryCutIsFound) {
  Write(1);
  std::string whole(kEntryBytes, 0);
  std::ifstream(Entry(1), std::ios::binary).read(whole.data(), kEntryBytes);
  for (size_t i = 0; i < kEntryBytes; ++i) {
    std::string flipped = whole;
    flipped[i] ^= 1;
    for (const std::string& text : {flipped, whole.substr(0, i)}) {
      Put(Entry(1), text);
      EXPECT_TRUE(absl::IsDataLoss(Read(1))) << i;
    }
  }
  Put(Entry(2), whole);
  EXPECT_TRUE(absl::IsDataLoss(Read(2)));
  EXPECT_TRUE(absl::IsNotFound(Read(3)));
  Write(1);
  EXPECT_EQ(Read(1), absl::OkStatus());
}

TEST_F(DiskFolder, TheLeastRecentlyUsedGoFirst) {
  for (int number = 0; number < 100; ++number) {
    Write(number);
    EXPECT_TRUE(folder.Touch(Key(0), At(number)));
    ASSERT_LE(Bytes(), 20 * kEntryBytes);
  }
  for (const int kept : {0, 83, 99}) EXPECT_TRUE(Read(kept).ok()) << kept;
  for (const int gone : {1, 79}) EXPECT_FALSE(folder.Touch(Key(gone), start)) << gone;
}

TEST_F(DiskFolder, WritersShareTheLimit) {
  {
    std::vector<std::jthread> writers;
    for (int first = 0; first < 400; first += 100) {
      writers.emplace_back([this, first] {
        for (int i = first; i < first + 100; ++i) {
          // A busy machine may let another writer evict this one's temporary file, which costs that
          // page.
          folder.Write(Key(i), Page(i), At(i)).IgnoreError();
          Read(i - 1).IgnoreError();
        }
      });
    }
  }
  EXPECT_LE(Bytes(), 20 * kEntryBytes);
  EXPECT_GE(Bytes(), 10 * kEntryBytes);
}

TEST_F(DiskFolder, EvictionTakesOnlyWhatTandemWrote) {
  const std::vector<fs::path> foreign = {path / "notes.kv", root / "00/notes.kv", Entry(500),
                                         path / "elsewhere/file",
                                         root / "01" / Entry(2).filename()};
  for (const fs::path& file : foreign) {
    Put(file, std::string(1000, 'x'));
    fs::last_write_time(file, At(-1));
  }
  fs::create_directories(Entry(501).parent_path());
  fs::create_symlink(path / "elsewhere/file", Entry(501));
  const fs::path dead = TemporaryPath(Entry(0));
  const fs::path living = TemporaryPath(Entry(0));
  for (const fs::path& temporary : {dead, living}) Put(temporary, "half");
  fs::last_write_time(dead, start);
  EXPECT_EQ(folder.Clean(), absl::OkStatus());
  EXPECT_FALSE(fs::exists(dead));
  EXPECT_TRUE(fs::exists(living));

  for (int number = 0; number < 100; ++number) Write(number);
  for (const fs::path& file : foreign) EXPECT_EQ(fs::file_size(file), 1000) << file;
  EXPECT_TRUE(fs::is_symlink(Entry(501)));
  EXPECT_TRUE(Read(90).ok());
}

TEST_F(DiskFolder, EntriesWithDamagedHeadersAreEvictedToo) {
  // The magic, the key, or all of it.
  const std::vector<std::pair<int, int>> spans = {{0, 1}, {16, 32}, {0, 64}};
  for (int number = 0; number < 60; ++number) {
    Write(number);
    const auto [offset, count] = spans[number % 3];
    std::fstream(Entry(number)).seekp(offset) << std::string(count, '\0');
    ASSERT_LE(Bytes(), 20 * kEntryBytes);
  }
}

TEST_F(DiskFolder, ItOutlivesADeletedFolderAndADamagedSizeCounter) {
  Write(0);
  fs::remove_all(path);
  for (int number = 1; number < 60; ++number) {
    Write(number);
    if (number % 7 == 0) Put(root / "tally", std::string(16, '\0'));
    ASSERT_LE(Bytes(), 20 * kEntryBytes);
  }
  EXPECT_TRUE(Read(59).ok());
}

TEST_F(DiskFolder, AWriterWithoutALimitFollowsTheLastOneGiven) {
  const CacheFolder follower(path, std::nullopt, /*default_limit=*/5 * kEntryBytes);
  const auto fill = [&](int first) {
    for (int number = first; number < first + 40; ++number) {
      ASSERT_EQ(follower.Write(Key(number), Page(number), At(number)), absl::OkStatus());
    }
  };
  fill(0);
  EXPECT_LE(Bytes(), 5 * kEntryBytes);
  for (const int entries : {30, 10}) {
    ASSERT_EQ(CacheFolder(path, entries * kEntryBytes).Clean(), absl::OkStatus());
    EXPECT_EQ(follower.ExpectedLimit(), entries * kEntryBytes);
    fill(10 * entries);
    EXPECT_LE(Bytes(), entries * kEntryBytes);
    EXPECT_GE(Bytes(), entries * kEntryBytes * 9 / 10);
  }
}

TEST_F(DiskFolder, ALargeCacheWithNoRecordedLimitNeitherShrinksNorGrowsWithEachStart) {
  for (int number = 0; number < 16; ++number) Write(number);
  for (const char* file : {"limit", "tally"}) Put(root / file, "damaged");
  for (int number = 16; number < 60; ++number) {
    const CacheFolder restarted(path, std::nullopt, /*default_limit=*/5 * kEntryBytes);
    ASSERT_EQ(restarted.Clean(), absl::OkStatus());
    ASSERT_GE(Bytes(), 16 * kEntryBytes);
    ASSERT_EQ(restarted.Write(Key(number), Page(number), At(number)), absl::OkStatus());
    ASSERT_LE(Bytes(), 18 * kEntryBytes);
  }
}

}  // namespace
}  // namespace tandem::prefill
