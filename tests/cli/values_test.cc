#include "cli/flags/values.h"

#include <gmock/gmock.h>

#include <random>

namespace tandem::cli {
namespace {

TEST(ParsePath, ExpandsOnlyALeadingTilde) {
  EXPECT_EQ(ParsePath("~root/kv").value_or(""), "/root/kv");
  EXPECT_EQ(ParsePath("~root").value_or(""), "/root");
  for (const char* text : {"./~/kv", "a~b", "/~", "Qwen/Qwen3-0.6B"}) {
    EXPECT_EQ(ParsePath(text).value_or(""), text);
  }
  EXPECT_THAT(ParsePath("~no such user/kv").status().ToString(),
              testing::HasSubstr("'~no such user' names no user's home folder"));
}

TEST(ParseSize, ReadsBinaryAndDecimalUnits) {
  const std::pair<std::string_view, uint64_t> cases[] = {
      {"1", 1},
      {"4096B", 4096},
      {"64KiB", 65'536},
      {"512MiB", 536'870'912},
      {"512mib", 536'870'912},
      {"512Mi", 536'870'912},
      {"1.5 GiB", 1'610'612'736},
      {"2GB", 2'000'000'000},
      {"4.1MB", 4'100'000},
      {"3TiB", 3'298'534'883'328},
  };
  for (const auto& [text, bytes] : cases) EXPECT_EQ(ParseSize(text).value_or(0), bytes) << text;
}

TEST(ParseSize, RefusesWhatIsAmbiguousOrOutOfRange) {
  for (const char* text :
       {"", "MiB", "512M", "0", "-1GiB", "1,5GiB", "1.2.3KiB", "1 2", "1e9", "9000TiB", "2GiBs"}) {
    EXPECT_THAT(ParseSize(text).status().ToString(), testing::HasSubstr("is not a size")) << text;
  }
}

TEST(ParseDailyWindow, ReadsTimesAsPeopleTypeThem) {
  const std::pair<std::string_view, int> cases[] = {{"16:30-00:30", 480},
                                                    {"1:00 - 2:15", 75},
                                                    {"22:00-24:00", 120},
                                                    {"22:00-00:00", 120},
                                                    {"00:00-24:00", 1440}};
  for (const auto& [text, minutes] : cases) {
    EXPECT_EQ(ParseDailyWindow(text).value().minutes(), minutes) << text;
  }
  for (const char* text :
       {"", "16:30", "16-18", "1:5-2:00", "1:60-2:00", "24:01-1:00", "25:00-1:00", "1:00-2:00-3:00",
        "1:00pm-2:00pm", "1:00-1:00", "24:00-00:00"}) {
    EXPECT_FALSE(ParseDailyWindow(text).ok()) << text;
  }
}

TEST(ParseSize, IsExactForWholeNumbers) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 1000; ++i) {
    const uint64_t count = 1 + random() % (uint64_t{1} << 32);
    ASSERT_EQ(ParseSize(std::to_string(count) + "MiB").value(), count << 20);
  }
}

TEST(ParsePeers, ReadsAListOnceEach) {
  EXPECT_THAT(ParsePeers("a:1, [::1]:2,a:1").value(),
              testing::ElementsAre(Address{"a", 1}, Address{"::1", 2}));
  for (const char* text : {"a:1,", "a", "a:0"}) EXPECT_FALSE(ParsePeers(text).ok()) << text;
}

}  // namespace
}  // namespace tandem::cli
