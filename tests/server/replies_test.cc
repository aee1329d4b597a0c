// How a reply is kept while it waits, and how it is written in pieces.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

#include "server/api/packed_logprobs.h"
#include "server/frontend/reply_budget.h"
#include "server/json/json.h"
#include "server/json/json_writer.h"

namespace tandem::server {
namespace {

std::string Spell(const TokenLogprobs& position) {
  std::string text = fmt::format("{} {} {} {}", position.chosen.token, position.chosen.logprob,
                                 position.scored, position.text_offset);
  for (const Logprob& top : position.top) text += fmt::format(" {} {}", top.token, top.logprob);
  return text;
}

TEST(PackedLogprobs, GivesBackWhatWasPutInHoweverItWasJoined) {
  for (int seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    const auto number = [&] { return static_cast<int>(random() >> (1 + random() % 31)); };
    const auto scored = [&] { return Logprob{number(), static_cast<float>(number()) / -977}; };
    std::vector<std::string> given, got;
    PackedLogprobs all;
    for (int run = 0; run < 4; ++run) {
      PackedLogprobs part;
      for (size_t left = random() % 130; left > 0; --left) {
        TokenLogprobs position{scored(), std::vector<Logprob>(random() % 21), random() % 2 == 0,
                               number()};
        std::ranges::generate(position.top, scored);
        part.push_back(position);
        given.push_back(Spell(position));
      }
      all.Append(part);
    }
    for (size_t block = 0; block < all.blocks(); ++block) {
      for (const TokenLogprobs& position : all.Block(block).Unpack(0))
        got.push_back(Spell(position));
    }
    ASSERT_EQ(got, given) << seed;
    ASSERT_EQ(all.size(), given.size());
  }
}

TEST(ReplyBudget, EvictsTheLargestOnceAndNeverASmallReply) {
  constexpr size_t kStep = ReplyBudget::kStepBytes;
  ReplyBudget budget(10 * kStep);
  std::string evicted;
  const auto share = [&](char name) {
    return std::make_unique<ReplyBudget::Share>(
        budget, [&evicted, name](const absl::Status&) { evicted += name; });
  };
  auto a = share('a'), b = share('b'), c = share('c'), small = share('s');
  a->Resize(6 * kStep);
  b->Resize(4 * kStep);
  small->Resize(kStep - 1);
  EXPECT_EQ(evicted, "");
  c->Resize(kStep);
  EXPECT_EQ(evicted, "a");
  a->Resize(100 * kStep);
  a.reset();
  b.reset();
  c->Resize(10 * kStep);
  EXPECT_EQ(evicted, "a");
  c->Resize(11 * kStep);
  EXPECT_EQ(evicted, "ac");
}

// The expected text is nlohmann/json's.
TEST(JsonWriter, WritesAnyBytesAsTheLibraryDoesHoweverThePiecesFall) {
  const std::vector<std::string> parts = {
      "a", "\"", "\\", "\n", std::string(1, '\0'), "\x1f", "\x7f", "\t", "é", "😀", "中", "\xff"};
  for (int seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    std::string text;
    // Half of the texts are valid UTF-8.
    const size_t kinds = parts.size() - seed % 2;
    for (size_t left = random() % 6000; left > 0; --left) text += parts[random() % kinds];
    std::vector<int> numbers(seed);
    std::ranges::generate(numbers, [&] { return static_cast<int>(random()); });

    JsonWriter json;
    json.Raw("[").String(text).Raw(",").List(numbers.size(), [&](size_t index, std::string& out) {
      AppendJsonInteger(numbers[index], out);
      out += ',';
    });
    json.Raw("]");
    std::string written;
    while (!json.empty()) json.MoveTo(written, written.size() + 1 + random() % 3000);
    ASSERT_EQ(written, Dump(Json::array({text, numbers}))) << seed;
  }
}

TEST(JsonWriter, AFloatReadsBackAsTheSameFloat) {
  for (const float value : {0.0F, -0.0F, -9999.0F, -0.1F, -1e-30F, -1e20F, -1.1754944e-38F}) {
    std::string text;
    AppendJsonFloat(value, text);
    const Json parsed = Json::parse(text);
    EXPECT_TRUE(parsed.is_number_float()) << text;
    EXPECT_EQ(parsed.get<double>(), value) << text;
  }
}

}  // namespace
}  // namespace tandem::server
