#include <arpa/inet.h>
#include <gmock/gmock.h>

#include "transport/kv/rdma/choices.h"

namespace tandem::transport {
namespace {

ibv_gid_entry Gid(uint32_t index, const char* address, ibv_gid_type type, uint32_t port = 1) {
  ibv_gid_entry entry{.gid_index = index, .port_num = port, .gid_type = type};
  EXPECT_EQ(inet_pton(AF_INET6, address, entry.gid.raw), 1);
  return entry;
}

TEST(RdmaChoices, RoceV2WithIpv4ComesFirstAndLinkLocalLast) {
  std::vector table = {
      Gid(0, "fe80::1", IBV_GID_TYPE_ROCE_V1), Gid(1, "fe80::1", IBV_GID_TYPE_ROCE_V2),
      Gid(2, "::ffff:10.0.0.1", IBV_GID_TYPE_ROCE_V1), Gid(3, "2001:db8::1", IBV_GID_TYPE_ROCE_V2),
      Gid(4, "::ffff:10.0.0.1", IBV_GID_TYPE_ROCE_V2)};
  for (const uint32_t expected : {4, 3, 1}) {
    EXPECT_EQ(ChooseGid(table, 1).value().gid_index, expected);
    table.pop_back();
  }
  EXPECT_FALSE(ChooseGid(table, 2));
  table = {Gid(0, "fe80::7", IBV_GID_TYPE_IB), Gid(1, "fe80::8", IBV_GID_TYPE_IB)};
  EXPECT_EQ(ChooseGid(table, 1).value().gid_index, 0);
}

TEST(RdmaChoices, AGpuGetsTheNicBehindItsSwitchAndCpusShareTheirNodes) {
  const PciLocation nics[] = {{"/sys/devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:00.0", 0},
                              {"/sys/devices/pci0000:10/0000:10:01.0/0000:11:08.0/0000:14:00.0", 0},
                              {"/sys/devices/pci0000:80/0000:80:01.0/0000:81:00.0", 1}};
  const PciLocation gpu{"/sys/devices/pci0000:10/0000:10:01.0/0000:11:08.0/0000:15:00.0", 0};
  for (int rank = 0; rank < 4; ++rank) {
    EXPECT_EQ(NearestNic(nics, gpu, rank), 1);
    EXPECT_EQ(NearestNic(nics, {"/sys/devices/pci0000:90/0000:90:01.0", 1}, rank), 2);
    EXPECT_EQ(NearestNic(nics, {"", 0}, rank), rank % 2);
  }
}

TEST(RdmaChoices, BlocksMergeWhereTheyAreContiguousAtBothEnds) {
  const int from[] = {4, 5, 6, 7, 8, 20, 21};
  const int to[] = {0, 1, 2, 3, 9, 10, 11};
  EXPECT_THAT(MergeBlocks(from, to, 3),
              testing::ElementsAre(BlockCopy{4, 0, 3}, BlockCopy{7, 3, 1}, BlockCopy{8, 9, 1},
                                   BlockCopy{20, 10, 2}));
}

}  // namespace
}  // namespace tandem::transport
