#include "worker/outbox.h"

#include <gtest/gtest.h>

#include "tests/worker/sent.h"
#include "worker/token_report.h"

namespace tandem::worker {
namespace {

TEST(Outbox, EachCountGoesIntoOneHeartbeat) {
  Outbox outbox;
  outbox.CountDrafts(2, 1);
  outbox.CountDrafts(3, 3);
  outbox.SendHeartbeat();
  outbox.SendHeartbeat();
  EXPECT_EQ(Sent(outbox),
            (Lines{"heartbeat { mtp_draft_tokens: 5 mtp_accepted_tokens: 4 }", "heartbeat { }"}));
}

TEST(Outbox, ClosingKeepsWhatIsQueuedAndDropsWhatFollows) {
  const auto outbox = std::make_shared<Outbox>();
  AttemptId{outbox, 1}.SendEnd(absl::OkStatus());
  outbox->Close();
  AttemptId{outbox, 2}.SendEnd(absl::OkStatus());
  EXPECT_EQ(Sent(*outbox), Lines{"done { attempt: 1 }"});
}

TEST(TokenReport, EachRouterGetsOneMessageWithItsOwnTokens) {
  const auto one = std::make_shared<Outbox>();
  const auto other = std::make_shared<Outbox>();
  const std::vector<engine::Sampled> tokens{{.token = 7, .logprob = -1}, {.token = 8}};
  TokenReport report;
  report.Add({one, 1}, tokens, /*with_logprobs=*/false);
  report.Add({other, 1}, std::span(tokens).first(1), /*with_logprobs=*/true);
  report.Add({one, 2}, std::span(tokens).last(1), /*with_logprobs=*/false);
  report.Send();
  EXPECT_EQ(Sent(*one), Lines{"tokens { outputs { attempt: 1 tokens: 7 tokens: 8 } "
                              "outputs { attempt: 2 tokens: 8 } }"});
  EXPECT_EQ(Sent(*other),
            Lines{"tokens { outputs { attempt: 1 tokens: 7 logprobs { logprob: -1 } } }"});
}

TEST(TokenReport, ARecycledMessageKeepsNothingOfItsLastUse) {
  const auto router = std::make_shared<Outbox>();
  const std::vector<engine::Sampled> tokens{{.token = 7, .logprob = -1}, {.token = 8}};
  TokenReport report;
  report.Add({router, 1}, tokens, /*with_logprobs=*/true).add_drafts(5);
  report.Add({router, 2}, tokens, /*with_logprobs=*/true);
  report.Send();
  std::vector<cluster::WorkerMessage> messages;
  router->Take(/*deadline=*/{}, messages);
  router->Take(/*deadline=*/{}, messages);
  report.Add({router, 3}, std::span(tokens).last(1), /*with_logprobs=*/false);
  report.Send();
  EXPECT_EQ(Sent(*router), Lines{"tokens { outputs { attempt: 3 tokens: 8 } }"});
}

}  // namespace
}  // namespace tandem::worker
