#include "transport/shared_memory_file.h"

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <future>

#include "base/random.h"

namespace tandem::transport {
namespace {

std::string NewName() { return fmt::format("tandem-test-{:016x}", RandomBits()); }

off_t SizeOf(const SharedMemoryFile& file) {
  struct stat status {};
  EXPECT_EQ(fstat(file.get(), &status), 0);
  return status.st_size;
}

TEST(SharedMemoryFile, LivesAsLongAsAnyHolderAndNoLonger) {
  const std::string name = NewName();
  auto holder = SharedMemoryFile::Open(name).value();
  ASSERT_EQ(ftruncate(holder->get(), 77), 0);
  for (int round = 0; round < 3; ++round) {
    holder = SharedMemoryFile::Open(name).value();
    EXPECT_EQ(SizeOf(*holder), 77);
  }
  EXPECT_EQ(SizeOf(*SharedMemoryFile::Open(NewName()).value()), 0);
  holder.reset();
  EXPECT_EQ(SizeOf(*SharedMemoryFile::Open(name).value()), 0);
}

TEST(SharedMemoryFile, ConcurrentOpensGetTheSameFile) {
  const std::string name = NewName();
  std::vector<std::future<std::unique_ptr<SharedMemoryFile>>> opening(8);
  for (auto& one : opening) {
    one = std::async(std::launch::async, [&] { return SharedMemoryFile::Open(name).value(); });
  }
  const auto first = SharedMemoryFile::Open(name).value();
  ASSERT_EQ(ftruncate(first->get(), 77), 0);
  for (auto& one : opening) EXPECT_EQ(SizeOf(*one.get()), 77);
}

}  // namespace
}  // namespace tandem::transport
