#include "transport/common_file.h"

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <future>

#include "base/random.h"

namespace tandem::transport {
namespace {

std::string NewName() { return fmt::format("tandem-test-{:016x}", RandomBits()); }

off_t SizeOf(const CommonFile& file) {
  struct stat status {};
  EXPECT_EQ(fstat(file.get(), &status), 0);
  return status.st_size;
}

TEST(CommonFile, LivesAsLongAsAnyHolderAndNoLonger) {
  const std::string name = NewName();
  auto holder = CommonFile::Open(name).value();
  ASSERT_EQ(ftruncate(holder->get(), 77), 0);
  for (int heir = 0; heir < 3; ++heir) {
    holder = CommonFile::Open(name).value();
    EXPECT_EQ(SizeOf(*holder), 77);
  }
  EXPECT_EQ(SizeOf(*CommonFile::Open(NewName()).value()), 0);
  holder.reset();
  EXPECT_EQ(SizeOf(*CommonFile::Open(name).value()), 0);
}

TEST(CommonFile, ThoseThatOpenItAtOnceGetTheSame) {
  const std::string name = NewName();
  std::vector<std::future<std::unique_ptr<CommonFile>>> opening(8);
  for (auto& one : opening) {
    one = std::async(std::launch::async, [&] { return CommonFile::Open(name).value(); });
  }
  const auto first = CommonFile::Open(name).value();
  ASSERT_EQ(ftruncate(first->get(), 77), 0);
  for (auto& one : opening) EXPECT_EQ(SizeOf(*one.get()), 77);
}

}  // namespace
}  // namespace tandem::transport
