// Tokenizing and rendering end early at their limits, and when they are stopped.
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <stop_token>

#include "server/text/bpe.h"
#include "server/text/chat_template.h"
#include "server/text/tokenizer.h"

namespace tandem::text {
namespace {

constexpr const char* kTinyV3Folder = "tests/data/tiny-v3";

std::stop_token RequestedStop() {
  std::stop_source source;
  source.request_stop();
  return source.get_token();
}

TEST(TextLimits, TheTokenLimitIsExact) {
  const Tokenizer tokenizer = Tokenizer::Load(kTinyV3Folder).value();
  for (const char* unit : {"a", " ", "7", "a b", "<think>"}) {
    std::string text;
    while (text.size() < 10'000) text += unit;
    const size_t count = tokenizer.Encode(text, /*add_special=*/true)->size();
    EXPECT_TRUE(tokenizer.Encode(text, true, {.max_tokens = count}).ok()) << unit;
    EXPECT_TRUE(
        absl::IsOutOfRange(tokenizer.Encode(text, true, {.max_tokens = count - 1}).status()))
        << unit;
  }
}

TEST(TextLimits, StoppedTokenizingGivesNoIds) {
  const Tokenizer tokenizer = Tokenizer::Load(kTinyV3Folder).value();
  for (const char* text : {"", "plain", "<think>"}) {
    EXPECT_TRUE(
        absl::IsCancelled(tokenizer.Encode(text, false, {.stop = RequestedStop()}).status()));
  }
}

TEST(TextLimits, MergingStopsWithinALongPiece) {
  Bpe bpe;
  bpe.AddToken("a", 0);
  Bpe::Scratch scratch;
  std::vector<Token> ids;
  bpe.Encode(std::string(1 << 20, 'a'), scratch, ids, [&] { return ids.size() < 10'000; });
  EXPECT_GE(ids.size(), 10'000);
  EXPECT_LT(ids.size(), 20'000);
}

TEST(TextLimits, StoppedRenderingEndsAndSpoilsNoLaterRender) {
  const Tokenizer tokenizer = Tokenizer::Load(kTinyV3Folder).value();
  const ChatTemplate chat_template = ChatTemplate::Load(kTinyV3Folder).value();
  nlohmann::ordered_json variables;
  for (int i = 0; i < 1000; ++i) {
    variables["messages"].push_back({{"role", "user"}, {"content", "Hi"}});
  }
  EXPECT_TRUE(absl::IsCancelled(
      chat_template.ForPrompt(tokenizer, RequestedStop()).Render(variables).status()));
  EXPECT_TRUE(chat_template.ForPrompt(tokenizer, {}).Render(variables).ok());
}

}  // namespace
}  // namespace tandem::text
