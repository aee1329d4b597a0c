// Heavy grammars are bounded in counted work and in memory, and hold back nobody else.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <xgrammar/matcher.h>

#include <atomic>
#include <latch>
#include <random>
#include <thread>

#include "server/grammar/schema.h"
#include "worker/grammar/manager.h"

namespace tandem::worker {
namespace {

// Tokens 0 to 127 are the ASCII characters. Then come all pairs and triples of these.
constexpr std::string_view kCommon = "ab\"[]{},:1 ";

struct Words {
  Words() {
    for (int byte = 0; byte < 128; ++byte) all.emplace_back(1, static_cast<char>(byte));
    for (const char first : kCommon) {
      for (const char second : kCommon) {
        all.push_back({first, second});
        for (const char third : kCommon) all.push_back({first, second, third});
      }
    }
    for (const std::string& word : all) {
      vocabulary.mutable_bytes()->append(word);
      vocabulary.add_lengths(word.size());
    }
  }
  Token stop() const { return static_cast<Token>(all.size()); }
  int size() const { return stop() + 1; }

  std::vector<std::string> all;
  cluster::Vocabulary vocabulary;
};

std::string Ebnf(const std::string& schema) { return server::GrammarOfSchema(schema).value(); }

// `count` copies of `pattern`, each with its number in place of the @.
std::string Numbered(int count, std::string_view pattern) {
  std::string list;
  const size_t at = pattern.find('@');
  for (int i = 1; i <= count; ++i) {
    list +=
        fmt::format("{}{}{}{}", i > 1 ? "," : "", pattern.substr(0, at), i, pattern.substr(at + 1));
  }
  return list;
}

std::string Alike(int branches) {
  const char* branch = R"({"properties":{"a":{"type":"string"},"b":{"const":@}},"required":["a"]})";
  return Ebnf(R"({"anyOf":[)" + Numbered(branches, branch) + "]}");
}

std::string Recursive(int branches) {
  const char* branch = R"({"items":{"$ref":"#"},"maxItems":@})";
  return Ebnf(R"({"anyOf":[{"type":"string"},)" + Numbered(branches, branch) + "]}");
}

std::string ManyKeys(int keys) {
  return Ebnf(R"({"properties":{)" + Numbered(keys, R"("key@":{"type":"null"})") + "}}");
}

std::vector<Token> Spelt(std::string_view text) { return {text.begin(), text.end()}; }

class OneAnswer : public ::testing::Test {
 protected:
  std::shared_ptr<SharedGrammar> Compile(const std::string& grammar) {
    WorkMeter meter;
    return std::make_shared<SharedGrammar>(compiler_.Compile(grammar, meter).value());
  }

  AnswerMasks Begin(std::shared_ptr<SharedGrammar> grammar, const AnswerLimits& limits = {}) {
    return {std::move(grammar), {words_.size(), 0, {words_.stop()}}, limits};
  }

  // Interrupts the work again and again, each time a little later.
  static void AdvanceInPieces(AnswerMasks& masks, std::span<const Token> answer, int64_t first) {
    for (int64_t limit = first;; limit *= 3) {
      WorkMeter meter(limit);
      if (masks.Advance(answer, meter)) return;
    }
  }

  // The work of following `text`, with a mask for each character, until an error.
  static int64_t Follow(AnswerMasks& masks, std::string_view text) {
    const std::vector<Token> tokens = Spelt(text);
    WorkMeter meter;
    for (size_t i = 0; i <= tokens.size(); ++i) masks.Advance(std::span(tokens).first(i), meter);
    return meter.used();
  }

  // The tokens that XGrammar allows by itself, with no meter, compaction or cache of masks.
  std::vector<uint32_t> PlainMask(xgrammar::GrammarMatcher& plain) const {
    std::vector<uint32_t> mask(xgrammar::GetBitmaskSize(words_.size()));
    int64_t size = std::ssize(mask);
    DLTensor tensor{mask.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &size};
    plain.FillNextTokenBitmask(&tensor);
    const uint32_t stop_bit = 1U << (words_.stop() % 32);
    mask.back() = (mask.back() & (stop_bit - 1)) | (plain.IsCompleted() ? stop_bit : 0);
    return mask;
  }

  const Words words_;
  GrammarCompiler compiler_{words_.vocabulary, words_.size()};
};

TEST_F(OneAnswer, InterruptionsDraftsCompactionAndTheCacheChangeNoMask) {
  const std::string limited = Ebnf(R"({"items":{"anyOf":[{"maxLength":130},{"maxLength":140}]}})");
  const std::string free_text = R"(root ::= TagDispatch(("[[", call)))"
                                "\ncall ::= [ab]+ \"]\" | \"[\" call \"]\"";
  for (const std::string& text : {Ebnf("{}"), Alike(40), Recursive(6), limited, free_text}) {
    const auto grammar = Compile(text);
    std::mt19937 random(1);
    for (int masks_seen = 0; masks_seen < 700;) {
      AnswerMasks masks = Begin(grammar);
      xgrammar::GrammarMatcher plain(*grammar->compiled.grammar);
      // Some answers stay long in their strings.
      const bool avoids_quotes = random() % 2 == 0;
      for (std::vector<Token> answer; answer.size() < 250; ++masks_seen) {
        AdvanceInPieces(masks, answer, 1 + random() % 200);
        const std::vector<uint32_t> expected = PlainMask(plain);
        ASSERT_TRUE(std::ranges::equal(masks.Mask(answer.size()), expected)) << text;
        std::vector<Token> allowed;
        for (Token token = 0; token < words_.stop(); ++token) {
          if ((expected[token / 32] >> (token % 32) & 1) != 0) allowed.push_back(token);
        }
        if (allowed.empty()) break;
        const auto any = [&] { return allowed[random() % allowed.size()]; };
        WorkMeter short_meter(random() % 5000);
        masks.LookAhead(std::vector{any(), any()}, short_meter);
        Token token = any();
        for (int i = 0; i < 3 && avoids_quotes && words_.all[token].find('"') < 3; ++i) {
          token = any();
        }
        answer.push_back(token);
        ASSERT_TRUE(plain.AcceptToken(token));
      }
    }
  }
}

TEST_F(OneAnswer, ALongAnswerTakesNoMoreMemoryThanAShortOne) {
  std::string list = "[";
  for (int i = 0; i < 1000; ++i) list += R"({"a":["b",1]},)";
  for (const auto& [grammar, text] :
       {std::pair(Ebnf("{}"), list), std::pair(Alike(60), R"({"a":")" + std::string(3000, 'a'))}) {
    AnswerMasks masks = Begin(Compile(grammar));
    WorkMeter meter;
    masks.Advance(Spelt(text), meter);
    EXPECT_TRUE(masks.status().ok());
    EXPECT_LT(masks.items(), 2000);
  }
}

TEST_F(OneAnswer, AnAnswerThatNestsWithoutEndFailsAtItsLimit) {
  const auto grammar = Compile(Recursive(20));
  const std::vector<Token> answer = Spelt(std::string(5000, '['));
  AnswerMasks whole = Begin(grammar);
  AnswerMasks pieces = Begin(grammar);
  AdvanceInPieces(whole, answer, WorkMeter::kUnlimited);
  AdvanceInPieces(pieces, answer, 10);
  EXPECT_THAT(std::string(Message(whole.status())), ::testing::HasSubstr("too much memory"));
  EXPECT_EQ(pieces.status(), whole.status());
  EXPECT_LT(whole.items(), AnswerLimits().max_items + 1000);
}

TEST_F(OneAnswer, SlowMasksFailAtOneTokenWhetherOrNotTheyAreCached) {
  const auto grammar = Compile(Alike(250));
  const AnswerLimits limits{.max_credit = 20 * kSlowMaskWork, .credit_per_token = 0};
  const std::string text = R"({"a":")" + std::string(30, 'a');
  AnswerMasks first = Begin(grammar, limits);
  AnswerMasks second = Begin(grammar, limits);
  Follow(first, text);
  Follow(second, text);
  EXPECT_THAT(std::string(Message(first.status())), ::testing::HasSubstr("too slow"));
  EXPECT_EQ(second.status(), first.status());

  // A mask is given up as soon as it has used the credit.
  AnswerMasks poor = Begin(Compile(Alike(250)), {.max_credit = 0});
  EXPECT_LT(Follow(poor, text), 2 * kSlowMaskWork);
  EXPECT_FALSE(poor.status().ok());
}

TEST_F(OneAnswer, ChoicesShareTheirSlowMasks) {
  const auto grammar = Compile(Alike(250));
  AnswerMasks first = Begin(grammar);
  AnswerMasks second = Begin(grammar);
  const int64_t alone = Follow(first, R"({"a":"abab)");
  EXPECT_LT(Follow(second, R"({"a":"bbaa)"), alone * 2 / 3);
}

TEST_F(OneAnswer, AnInterruptedCompilationStopsAndCanBeRepeated) {
  const std::string grammar = ManyKeys(100);
  WorkMeter short_meter(kWorkPerMillisecond);
  EXPECT_TRUE(absl::IsCancelled(compiler_.Compile(grammar, short_meter).status()));
  WorkMeter meter;
  EXPECT_TRUE(compiler_.Compile(grammar, meter).ok());
  EXPECT_LT(short_meter.used(), meter.used() / 5);
}

TEST_F(OneAnswer, KeysThatManyObjectsShareAreCompiledOnce) {
  const auto bytes = [&](int objects) {
    const char* object = R"("p@":{"propertyNames":{"$ref":"#/$defs/keys"}})";
    return Compile(Ebnf(R"({"properties":{)" + Numbered(objects, object) +
                        R"(},"$defs":{"keys":{"enum":[)" + Numbered(300, R"("@ and more")") +
                        "]}}}"))
        ->compiled.bytes;
  };
  EXPECT_LT(bytes(20), 3 * bytes(1));
}

class ManyAnswers : public ::testing::Test {
 protected:
  void Open(const GrammarLimits& limits = {}) {
    manager_.emplace(inbox_, words_.size(), limits);
    manager_->SetVocabulary(words_.vocabulary);
  }

  // Asks for the first mask, and does not wait for it.
  Sequence Ask(const std::string& grammar, std::string_view owner = {}) {
    Sequence sequence{.tokens = {0}, .prompt_length = 1, .stop_tokens = {words_.stop()}};
    sequence.matcher = std::make_shared<GrammarMatcher>(
        GrammarMatcher::Options{words_.size(), 0, sequence.stop_tokens, true});
    EXPECT_TRUE(manager_->Prepare(sequence, grammar, owner).ok());
    EXPECT_TRUE(sequence.UpdateMask().ok());
    return sequence;
  }

  void Await(Sequence& sequence) {
    while (sequence.UpdateMask().ok() && !sequence.ready()) inbox_.Run(/*wait=*/true);
    ASSERT_TRUE(sequence.ready()) << sequence.UpdateMask();
  }

  int64_t WorkOfAllCompilations() {
    while (true) {
      const JobPool::Counts counts = manager_->counts().compilations;
      if (counts.queued + counts.running == 0) return counts.work;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  const Words words_;
  Inbox inbox_;
  std::optional<GrammarManager> manager_;
};

TEST_F(ManyAnswers, SlowMasksHoldBackOnlyTheirOwnSequences) {
  Open();
  const std::string grammar = Alike(250);
  std::vector<Sequence> heavy;
  while (heavy.size() < 8) heavy.push_back(Ask(grammar));
  Sequence light = Ask(Ebnf(R"({"type":"string"})"));
  Await(light);
  for (Sequence& each : heavy) Await(each);
  const int64_t before = manager_->counts().step_work;

  manager_->StartStep();
  for (Sequence& each : heavy) {
    // The last two tokens are drafts.
    for (const Token token : Spelt(R"({"a":"aaa)")) each.tokens.push_back(token);
    each.BeginMasks(each.size() - 2);
  }
  light.tokens.push_back('"');
  light.BeginMasks(light.size());
  for (Sequence& each : heavy) {
    // The background may have finished the mask by now, but it gives the drafts none.
    EXPECT_EQ(each.matcher->FinishMasks().value_or(0), 0);
    each.tokens.resize(each.size() - 2);
    EXPECT_EQ(each.SampleAt(each.size()).mask.empty(), !each.ready());
  }
  EXPECT_EQ(light.matcher->FinishMasks(), 0);
  EXPECT_FALSE(light.SampleAt(light.size()).mask.empty());
  const GrammarLimits limits;
  EXPECT_LT(manager_->counts().step_work - before,
            limits.work_per_step + 2 * 9 * limits.work_per_mask);
  for (Sequence& each : heavy) {
    Await(each);
    EXPECT_FALSE(each.SampleAt(each.size()).mask.empty());
  }
  // The step did not wait for this work.
  while (manager_->counts().slow_masks.running > 0) std::this_thread::yield();
  EXPECT_GT(manager_->counts().slow_masks.work, kSlowMaskWork);
}

TEST_F(ManyAnswers, AGrammarIsCompiledOnceForAllChoicesAndThenCached) {
  Open();
  const std::string grammar = ManyKeys(50);
  WorkMeter once;
  ASSERT_TRUE(GrammarCompiler(words_.vocabulary, words_.size()).Compile(grammar, once).ok());
  {
    std::vector<Sequence> choices;
    while (choices.size() < 60) choices.push_back(Ask(grammar));
    // The others still want what the first has started.
    choices.erase(choices.begin());
    for (Sequence& each : choices) Await(each);
  }
  manager_->StartStep();
  EXPECT_TRUE(Ask(grammar).ready());
  EXPECT_EQ(WorkOfAllCompilations(), once.used());
}

TEST_F(ManyAnswers, AnotherOwnersEqualGrammarSavesNoWork) {
  Open();
  const auto work_of = [&](std::string_view owner) {
    const int64_t before = WorkOfAllCompilations();
    Sequence sequence = Ask(ManyKeys(20), owner);
    Await(sequence);
    return WorkOfAllCompilations() - before;
  };
  const int64_t first = work_of("name:a");
  EXPECT_GT(first, 0);
  EXPECT_EQ(work_of("name:b"), first);
  EXPECT_EQ(work_of("name:a"), 0);
}

TEST_F(ManyAnswers, TheCacheKeepsTheLatestGrammarsThatFit) {
  WorkMeter meter;
  const size_t bytes =
      GrammarCompiler(words_.vocabulary, words_.size()).Compile(ManyKeys(15), meter)->bytes;
  Open({.cache_bytes = 2 * bytes});
  for (int keys = 10; keys <= 15; ++keys) {
    Sequence sequence = Ask(ManyKeys(keys));
    Await(sequence);
  }
  EXPECT_LE(manager_->counts().cache_bytes, 2 * bytes);
  EXPECT_EQ(manager_->counts().in_use_bytes, 0);
  EXPECT_TRUE(Ask(ManyKeys(14)).ready());
  EXPECT_FALSE(Ask(ManyKeys(10)).ready());
}

TEST_F(ManyAnswers, HeavyGrammarsWaitForMemoryAndAreDroppedWhenNobodyWantsThem) {
  Open({.light_compilation = 50 * kWorkPerMillisecond, .in_use_bytes = 1});
  std::optional first = Ask(Ebnf(R"({"const":1})"));
  Await(*first);
  std::vector<Sequence> unwanted;
  for (int keys = 500; unwanted.size() < 5; ++keys) unwanted.push_back(Ask(ManyKeys(keys)));
  Sequence wanted = Ask(ManyKeys(60));
  {
    Sequence light = Ask(Ebnf(R"({"const":2})"));
    Await(light);
  }
  EXPECT_EQ(manager_->counts().compilations.queued, 6);
  unwanted.clear();
  first.reset();
  Await(wanted);
  // One of the unwanted would have been ten times this.
  EXPECT_LT(WorkOfAllCompilations(), 50 * kWorkPerMillisecond);
}

// It works until it is interrupted.
JobPool::Job EndlessJob(std::atomic<int>& runs, std::stop_token stop = {}) {
  return {0, std::move(stop), [&runs](WorkMeter& meter) {
            ++runs;
            try {
              for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
                meter.Reserve(kWorkPerMillisecond);
              }
            } catch (const WorkMeter::Interrupted&) {
              return false;
            }
          }};
}

void RunToEnd(JobPool& pool, int64_t expected_work) {
  const auto done = std::make_shared<std::latch>(1);
  pool.Submit({expected_work, {}, [done](WorkMeter&) {
                 done->count_down();
                 return true;
               }});
  done->wait();
}

TEST(JobPool, ALightJobPassesEndlessOnesAndThePoolCanEndWhileTheyRun) {
  std::atomic<int> runs = 0;
  JobPool pool(3, 2 * kWorkPerMillisecond);
  for (int i = 0; i < 6; ++i) pool.Submit(EndlessJob(runs));
  RunToEnd(pool, kWorkPerMillisecond);
  EXPECT_EQ(pool.counts().queued, 4);
}

TEST(JobPool, CancelledJobsStopWhetherQueuedOrRunning) {
  std::atomic<int> runs = 0;
  JobPool pool(3, 2 * kWorkPerMillisecond);
  std::stop_source client;
  for (int i = 0; i < 6; ++i) pool.Submit(EndlessJob(runs, client.get_token()));
  RunToEnd(pool, kWorkPerMillisecond);
  client.request_stop();
  // A heavy job can run only in the place of a cancelled one.
  RunToEnd(pool, 100 * kWorkPerMillisecond);
  EXPECT_EQ(pool.counts().queued, 0);
  EXPECT_LE(runs, 6);
}

TEST(StepJobs, RunSideBySideBeforeAnyoneWaitsForThem) {
  StepJobs jobs(3);
  std::latch all_running(4);
  std::atomic<int> done = 0;
  for (int i = 0; i < 3; ++i) {
    jobs.Submit([&] {
      all_running.arrive_and_wait();
      ++done;
    });
  }
  all_running.arrive_and_wait();
  jobs.Finish();
  EXPECT_EQ(done, 3);
}

TEST(StepJobs, TheCallerRunsWhatNoThreadHasTaken) {
  StepJobs jobs(1);
  // Whichever job the thread takes, it is stuck until another thread runs the other.
  std::latch both_running(2);
  std::atomic<int> done = 0;
  for (int i = 0; i < 2; ++i) {
    jobs.Submit([&] {
      both_running.arrive_and_wait();
      ++done;
    });
  }
  jobs.Finish();
  EXPECT_EQ(done, 2);
}

TEST(SchemaRules, AStopTokenEndsTheTranslation) {
  std::stop_source client;
  client.request_stop();
  server::Rules rules(client.get_token());
  absl::Status status;
  server::SchemaRules(rules).Translate(server::Field(nullptr, "schema", status));
  EXPECT_FALSE(status.ok());
  EXPECT_EQ(rules.Productive().size(), 1);
}

}  // namespace
}  // namespace tandem::worker
