#include "engine/checkpoint/file_digests.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <atomic>
#include <fstream>
#include <latch>
#include <thread>

#include "engine/checkpoint/digest_memo.h"
#include "engine/checkpoint/sha256.h"
#include "tests/engine/support/scratch_model.h"

namespace tandem::engine {
namespace {

namespace fs = std::filesystem;

// FIPS 180-2's example of a million letters "a".
constexpr const char* kMillionLettersDigest =
    "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0";

class RememberedDigests : public testing::Test {
 protected:
  void SetUp() override {
    struct statfs system {};
    ASSERT_EQ(statfs(model_.path().c_str(), &system), 0);
    if (system.f_type == TMPFS_MAGIC) GTEST_SKIP() << "nothing is remembered on tmpfs";
    model_.Write("a", std::string(1'000'000, 'a'));
  }

  absl::StatusOr<DigestsByName> Digests(const std::vector<std::string>& names) const {
    std::vector<std::shared_ptr<const CheckpointFile>> files;
    for (const std::string& name : names) {
      ASSIGN_OR_RETURN(files.emplace_back(), CheckpointFile::Open(model_.path() / name));
    }
    return FileDigests(files, options_);
  }
  std::string DigestOfA() const { return Digests({"a"}).value().at("a"); }

  // Changes one byte that no sample covers, and puts the time of modification back.
  void EditA(char letter) const {
    const fs::file_time_type time = fs::last_write_time(model_.path() / "a");
    std::fstream(model_.path() / "a").seekp(77'777) << letter;
    fs::last_write_time(model_.path() / "a", time);
  }
  // Even root cannot make a folder where a file is.
  void BlockRecordsBesideFiles() const { model_.Write(".tandem-digests", ""); }

  const ScratchModel model_;
  const ScratchModel home_;
  std::atomic<int> hashed_ = 0;
  DigestOptions options_{.min_remembered_bytes = 1000,
                         .memo_folders = std::vector{home_.path() / "digests"},
                         .on_hash = [this](const CheckpointFile&) { ++hashed_; }};
};

TEST_F(RememberedDigests, AFileIsHashedOnceForAllMachines) {
  EXPECT_EQ(DigestOfA(), kMillionLettersDigest);
  options_.memo_folders = std::vector{home_.path() / "another machine"};
  options_.max_hashed_bytes = 0;
  EXPECT_EQ(DigestOfA(), kMillionLettersDigest);
  EXPECT_EQ(hashed_, 1);
  EditA('b');
  EXPECT_TRUE(absl::IsResourceExhausted(Digests({"a"}).status()));
}

TEST_F(RememberedDigests, AnEditAtOnceAfterTheHashIsSeen) {
  for (const char letter : std::string_view("bcdefgha")) {
    EditA(letter);
    EXPECT_EQ(DigestOfA(), Sha256::Of(model_.Read("a"))) << letter;
  }
}

TEST_F(RememberedDigests, ANewFileWithTheOldNameSizeAndTimeIsHashed) {
  DigestOfA();
  const fs::file_time_type time = fs::last_write_time(model_.path() / "a");
  std::string content = model_.Read("a");
  content[77'777] = 'b';
  // Most file systems give the next file the inode that has just been freed.
  fs::remove(model_.path() / "a");
  model_.Write("a", content);
  fs::last_write_time(model_.path() / "a", time);
  EXPECT_EQ(DigestOfA(), Sha256::Of(content));
}

TEST_F(RememberedDigests, AnyDamageToARecordCostsOnlyAHash) {
  options_.memo_folders->clear();
  DigestOfA();
  const fs::path record =
      fs::relative(*fs::directory_iterator(model_.path() / ".tandem-digests"), model_.path());
  const std::string whole = model_.Read(record);
  for (const size_t at : {0, 63, 64, 100, 129}) {
    std::string flipped = whole;
    flipped[at] = whole[at] == '0' ? '1' : '0';
    for (const std::string& damaged : {flipped, whole.substr(0, at)}) {
      model_.Write(record, damaged);
      EXPECT_EQ(DigestOfA(), kMillionLettersDigest);
      EXPECT_EQ(model_.Read(record), whole);
    }
  }
}

TEST_F(RememberedDigests, TheFirstFolderThatCanBeWrittenIsUsed) {
  BlockRecordsBesideFiles();
  options_.memo_folders = std::vector{model_.path() / "a/no home"};
  for (int i = 0; i < 2; ++i) EXPECT_EQ(DigestOfA(), kMillionLettersDigest);
  EXPECT_EQ(hashed_, 2);
  options_.memo_folders->push_back(home_.path() / "digests");
  for (int i = 0; i < 2; ++i) EXPECT_EQ(DigestOfA(), kMillionLettersDigest);
  EXPECT_EQ(hashed_, 3);
}

TEST_F(RememberedDigests, AFolderThatOthersCanWriteIsNotTrusted) {
  BlockRecordsBesideFiles();
  DigestOfA();
  fs::permissions(home_.path() / "digests", fs::perms::all);
  DigestOfA();
  EXPECT_EQ(hashed_, 2);
}

TEST_F(RememberedDigests, RanksThatStartTogetherHashEachFileOnce) {
  const std::vector<std::string> names = {"a", "b", "c", "d", "e"};
  for (const std::string& name : names) model_.Write(name, std::string(1'000'000, name[0]));
  constexpr int kRanks = 8;
  std::latch start(kRanks);
  {
    std::vector<std::jthread> ranks(kRanks);
    for (std::jthread& rank : ranks) {
      rank = std::jthread([&] {
        start.arrive_and_wait();
        EXPECT_EQ(Digests(names).value().at("a"), kMillionLettersDigest);
      });
    }
  }
  EXPECT_EQ(hashed_, names.size());
}

TEST_F(RememberedDigests, AFrozenProcessHoldsNobodyUpForEver) {
  const auto file = CheckpointFile::Open(model_.path() / "a").value();
  DigestMemo frozen = DigestMemo::For(*file, *options_.memo_folders).value();
  ASSERT_TRUE(frozen.TryClaim());
  options_.patience = std::chrono::milliseconds(1);
  EXPECT_EQ(DigestOfA(), kMillionLettersDigest);
}

TEST_F(RememberedDigests, AFileThatChangesWhileItIsHashedIsAnErrorAndIsNotRemembered) {
  options_.on_hash = [this](const CheckpointFile&) { EditA('b'); };
  EXPECT_THAT(Digests({"a"}), FailsWith("changed while it was being read"));
  options_.on_hash = nullptr;
  EXPECT_EQ(DigestOfA(), Sha256::Of(model_.Read("a")));
}

}  // namespace
}  // namespace tandem::engine
