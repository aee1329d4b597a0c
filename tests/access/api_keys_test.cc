#include "access/api_keys.h"

#include <gmock/gmock.h>

#include <random>
#include <set>

#include "access/rules.h"

namespace tandem::access {
namespace {

std::string OwnerIn(std::string_view keys, const std::string& secret) {
  return CacheOwner({.api_keys = ApiKeys::Parse(keys).value()}, "Bearer " + secret);
}

// Disk caches are filed by these. The digest is from
//   printf 'tandem cache owner\nsk-1' | sha256sum
TEST(ApiKeys, OwnersNeverChange) {
  EXPECT_EQ(OwnerIn("team-a: sk-1", "sk-1"), "name:team-a");
  EXPECT_EQ(OwnerIn("other, sk-1", "sk-1"),
            "key:69b1943aa3b6e35845b974b8c0334d2a17063f0481d56f010d06805e877d29c7");
  EXPECT_EQ(CacheOwner({}, "Bearer sk-1"), "");
}

TEST(ApiKeys, AnySecretWithoutASpaceIsAKeyAsItStands) {
  std::mt19937 random(1);
  constexpr std::string_view kLetters = "::==@-._/#\"'\\ab1";
  for (int trial = 0; trial < 2000; ++trial) {
    std::string secret(1 + random() % 8, ' ');
    for (char& c : secret) c = kLetters[random() % kLetters.size()];
    // That would be a name without a secret.
    if (secret.ends_with(':') && OwnerOfName(secret.substr(0, secret.size() - 1)).ok()) continue;
    // White space around a comma is no part of a key, even after a colon.
    const ApiKeys keys = ApiKeys::Parse(fmt::format("{0} , {0} ", secret)).value();
    ASSERT_EQ(keys.size(), 1U);
    ASSERT_EQ(keys.front(), secret);
    ASSERT_THAT(keys.front_owner(), testing::MatchesRegex("key:[0-9a-f]{64}"));

    const ApiKeys named = ApiKeys::Parse("a: " + secret).value();
    ASSERT_EQ(named.front(), secret);
    ASSERT_EQ(named.front_owner(), "name:a");
  }
}

TEST(ApiKeys, OnlyKeysOfOneNameShareAnOwner) {
  const std::string digest = OwnerIn("s", "s").substr(4);
  const std::string keys = "a: 1, a: 2, A: 3, a, s, nobody: 4, " + digest + ": 5";
  EXPECT_EQ(OwnerIn(keys, "1"), OwnerIn(keys, "2"));
  std::set<std::string> owners = {""};
  for (const char* secret : {"1", "3", "a", "s", "4", "5", "wrong"}) {
    EXPECT_TRUE(owners.insert(OwnerIn(keys, secret)).second) << secret;
  }
}

TEST(ApiKeys, BadListsAreRefusedWithoutBeingQuoted) {
  const std::vector<std::string> lists = {"hush: ",
                                          "hush:",
                                          "hush: , b: x",
                                          ": hush",
                                          "hush hush: x",
                                          "hush/: x",
                                          "a: hush: x",
                                          "a: hush, hush",
                                          "a: x,, hush",
                                          "a: hush, b: hush",
                                          std::string(61, 'a') + "hush: x"};
  for (const std::string& list : lists) {
    const absl::Status status = ApiKeys::Parse(list).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << list;
    EXPECT_THAT(std::string(Message(status)), testing::Not(testing::HasSubstr("hush")));
  }
}

}  // namespace
}  // namespace tandem::access
