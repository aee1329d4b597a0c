#include "tools/loadgen/prompt.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <random>

namespace tandem::loadgen {
namespace {

// Every prompt begins with this word, because a template may trim a leading space.
constexpr const char* kOpening = "Go";
// Words are counted in groups that are small enough to fit a short context.
constexpr size_t kWordsPerProbe = 32;
constexpr int kMaxProbes = 40;
constexpr int kFillableTokens = 64;

// These words are common enough to be one token each in most vocabularies. The first ones vary in
// length, so that they can fill any gap even if every letter is a token.
std::vector<std::string> CommonWords() {
  constexpr const char* kWords =
      "a of the and to in is it that for was on are with as his they be at one have this from or "
      "had by word but what some we can out other were all there when up use your how said an each "
      "she which do their time if will way about many then them write would like so these her long "
      "make thing see him two has look more day could go come did number sound no most people my "
      "over know water than call first who may down side been now find any new work part take get "
      "place made live where after back little only round man year came show every good me give "
      "our under name very through just form great think say help low line turn cause much before "
      "move right boy old too same tell does set three want air well also play small end put home "
      "read hand port large add even land here must big high such follow act why ask men change "
      "went light kind off need house picture try us again animal point mother world near build "
      "self earth father head stand own page should country found answer school grow study still "
      "learn plant cover food sun four between state keep eye never last let thought city tree "
      "cross farm hard start might story saw far sea draw left late run while press close night "
      "real life few north open seem together next white children begin got walk example paper "
      "group always music";
  return absl::StrSplit(kWords, ' ');
}

// Finds each word's token count, given that `words` have `total` tokens together. It bisects the
// list until a part is a single word or has one token for each word.
template <typename Count>
absl::Status CountEachWord(std::span<const std::string> words, int total, std::span<int> tokens,
                           Count& count) {
  if (total < std::ssize(words)) {
    return FailedPrecondition("the server counts {} tokens for {} words", total, words.size());
  }
  if (total == std::ssize(words) || words.size() == 1) {
    std::ranges::fill(tokens, total / std::ssize(words));
    return absl::OkStatus();
  }
  const size_t half = words.size() / 2;
  ASSIGN_OR_RETURN(const int left, count(words.first(half)));
  RETURN_IF_ERROR(CountEachWord(words.first(half), left, tokens.first(half), count));
  return CountEachWord(words.subspan(half), total - left, tokens.subspan(half), count);
}

}  // namespace

absl::StatusOr<PromptGenerator> PromptGenerator::Calibrate(const Counter& count) {
  ASSIGN_OR_RETURN(const int shortest, count(kOpening));
  int counts = 0;
  auto count_words = [&](std::span<const std::string> words) -> absl::StatusOr<int> {
    ++counts;
    ASSIGN_OR_RETURN(const int all,
                     count(fmt::format("{} {}", kOpening, absl::StrJoin(words, " "))));
    return all - shortest;
  };
  const std::vector<std::string> common = CommonWords();
  std::vector<Word> words;
  while (words.size() < common.size() && counts < kMaxProbes) {
    const auto group = std::span(common).subspan(
        words.size(), std::min(kWordsPerProbe, common.size() - words.size()));
    ASSIGN_OR_RETURN(const int total, count_words(group));
    std::vector<int> tokens(group.size());
    RETURN_IF_ERROR(CountEachWord(group, total, tokens, count_words));
    for (size_t i = 0; i < group.size(); ++i) words.push_back({" " + group[i], tokens[i]});
  }
  return PromptGenerator(std::move(words), shortest);
}

PromptGenerator PromptGenerator::Uncalibrated() {
  std::vector<Word> words;
  for (const std::string& word : CommonWords()) words.push_back({" " + word});
  return {std::move(words), 1};
}

PromptGenerator::PromptGenerator(std::vector<Word> words, int shortest)
    : words_(std::move(words)), shortest_(shortest), fillable_{true} {
  for (int tokens = 1; tokens < kFillableTokens; ++tokens) {
    fillable_.push_back(std::ranges::any_of(
        words_, [&](const Word& word) { return CanFill(tokens - word.tokens); }));
  }
}

bool PromptGenerator::CanFill(int tokens) const {
  return tokens >= kFillableTokens || (tokens >= 0 && fillable_[tokens]);
}

std::string PromptGenerator::Build(const PlannedRequest& request) const {
  const int length = request.input_tokens - shortest_;
  std::string prompt = kOpening;
  int written = 0;
  for (const PromptSegment& segment : request.segments) {
    // If no words could fill what would remain after this segment, the segment runs to the end.
    const int end = CanFill(length - segment.end) ? segment.end : length;
    std::mt19937_64 random(segment.seed);
    while (written < end && CanFill(end - written)) {
      size_t index = random() % words_.size();
      size_t tried = 0;
      while (!CanFill(end - written - words_[index].tokens) && ++tried < words_.size()) {
        index = (index + 1) % words_.size();
      }
      prompt += words_[index].text;
      written += words_[index].tokens;
    }
    if (end == length) break;
  }
  return prompt;
}

}  // namespace tandem::loadgen
