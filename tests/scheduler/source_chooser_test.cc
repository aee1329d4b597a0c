#include "scheduler/source_chooser.h"

#include <gmock/gmock.h>

#include <vector>

namespace tandem::scheduler {
namespace {

// Makes `reads` reads at these rates, and returns the numbers of those that went to `source`.
std::vector<int> ReadsFrom(ReadSource source, SourceChooser& chooser, int reads, double peer_rate,
                           double checkpoint_rate) {
  std::vector<int> numbers;
  for (int read = 0; read < reads; ++read) {
    const ReadSource next = chooser.Next();
    chooser.Record(next, next == ReadSource::kPeer ? peer_rate : checkpoint_rate);
    if (next == source) numbers.push_back(read);
  }
  return numbers;
}

TEST(SourceChooser, TakesTheQuickerAndTriesTheOtherEverMoreRarely) {
  SourceChooser slow_disk;
  EXPECT_THAT(ReadsFrom(ReadSource::kCheckpoint, slow_disk, 600, 3e9, 1e9),
              testing::ElementsAre(1, 5, 21, 85, 341, 597));
  SourceChooser slow_network;
  EXPECT_THAT(ReadsFrom(ReadSource::kPeer, slow_network, 600, 1e9, 3e9),
              testing::ElementsAre(0, 5, 21, 85, 341, 597));
}

TEST(SourceChooser, FollowsASourceThatSlowsDownFailsOrRecovers) {
  SourceChooser chooser;
  ReadsFrom(ReadSource::kPeer, chooser, 100, 4e9, 1.5e9);
  EXPECT_LT(ReadsFrom(ReadSource::kPeer, chooser, 100, 1e9, 1.5e9).size(), 8);
  EXPECT_FALSE(chooser.failing(ReadSource::kCheckpoint));
  EXPECT_THAT(ReadsFrom(ReadSource::kCheckpoint, chooser, 100, 1e9, 0),
              testing::ElementsAre(0, 4, 20, 84));
  EXPECT_TRUE(chooser.failing(ReadSource::kCheckpoint));
  ReadsFrom(ReadSource::kPeer, chooser, 256, 1e9, 1.5e9);
  EXPECT_LT(ReadsFrom(ReadSource::kPeer, chooser, 100, 1e9, 1.5e9).size(), 4);
}

}  // namespace
}  // namespace tandem::scheduler
