#include "tests/simulation/clients.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "server/lifecycle/context_error.h"

namespace tandem::simulation {
namespace {

using server::FinishReason;

struct UndisturbedAnswer {
  std::string text;
  FinishReason finish = FinishReason::kLength;
  int tokens = 0;
};

// Plain generation, with none of the life cycle's code.
UndisturbedAnswer Generate(std::vector<Token> tokens, int max_tokens, const std::string& stop) {
  UndisturbedAnswer answer;
  while (answer.tokens < max_tokens && answer.finish != FinishReason::kStop) {
    const Token token = tokens.emplace_back(NextToken(tokens));
    ++answer.tokens;
    const size_t searched = answer.text.size() - std::min(answer.text.size(), stop.size());
    answer.text += server::TestTokenizer().Decode({&token, 1}, /*skip_special=*/true);
    const size_t found = answer.text.find(stop, searched);
    if (found != std::string::npos) answer.text.resize(found);
    if (token == server::kEndOfText || found != std::string::npos) {
      answer.finish = FinishReason::kStop;
    }
  }
  return answer;
}

bool HasLargeWorkers(const RouterProcess& router) {
  return std::ranges::all_of(server::kPools, [&](cluster::Pool pool) {
    return std::ranges::any_of(router.core.dispatcher.registry().workers(), [&](const auto& each) {
      const cluster::Hello& hello = each.second.hello;
      return hello.pool() == pool && hello.kv_pages_per_rank() == kLargeWorkerPages &&
             !each.second.draining;
    });
  });
}

}  // namespace

Clients::Clients(std::mt19937& random, SimulatedCluster& cluster, Tally& tally)
    : random_(random), cluster_(cluster), tally_(tally) {
  cluster.on_attempt = [this](const cluster::Sequence& sequence) { OnAttempt(sequence); };
  cluster.on_log = [this](const std::string& line) {
    constexpr std::string_view kPrefix = "request ";
    if (line.starts_with(kPrefix)) ++clients_.at(std::stoi(line.substr(kPrefix.size()))).new_tries;
  };
}

// Most prompts begin like the last one, and many leave it next to the edge of a page.
void Clients::DrawPrompt() {
  const auto length = [&] {
    return OneIn(2) ? 1 + random_() % 130 : 63 + random_() % 3 + 64 * (random_() % 2);
  };
  if (OneIn(4)) prompt_.clear();
  prompt_.resize(std::min<size_t>(prompt_.size(), length()));
  for (const size_t end = length(); prompt_.size() < end;) {
    prompt_.push_back(random_() % server::kVocabSize);
  }
}

void Clients::Arrive() {
  RouterProcess& router = cluster_.routers()[random_() % cluster_.routers().size()];
  if (!router.runs() || std::ranges::count(stopping_, &router) > 0) return;
  DrawPrompt();
  const uint64_t group = OneIn(5) ? clients_.size() + 1 : 0;
  const Time tokenized = cluster_.now() + milliseconds(OneIn(4) ? random_() % 4000 : 0);
  for (int choice = 0; choice < (group == 0 ? 1 : 2); ++choice) {
    Client& client = clients_.emplace_back(Client{&router, router.core.dispatcher.BeginAdmission(),
                                                  cluster_.now(), tokenized, prompt_});
    client.owed_full_context = HasLargeWorkers(router);
    if (!client.owed_full_context || !OneIn(6)) {
      client.max_tokens = 1 + random_() % (OneIn(3) ? 8 : 250);
    }
    client.stop = OneIn(3) ? "e b" : "no token has this";
    client.group = group;
  }
}

void Clients::HangUp() {
  if (clients_.empty()) return;
  Client& client = clients_[random_() % clients_.size()];
  if (client.request == 0 || !client.router->runs()) return;
  client.hung_up = true;
  client.router->core.dispatcher.Cancel(server::RequestId{client.request}, cluster_.now());
}

void Clients::RunOnce() {
  for (size_t i = 0; i < clients_.size(); ++i) {
    Client& client = clients_[i];
    if (client.request != 0 || cluster_.now() < client.tokenized || !client.router->runs())
      continue;
    client.request = client.router->core.Submit(
        server::GenerationOf(client.prompt, client.max_tokens, client.group, std::to_string(i)),
        {client.stop}, cluster_.now(), client.admission);
    client.router->core.dispatcher.EndAdmission(client.admission);
  }
  for (RouterProcess* router : stopping_) {
    const auto is_open = [&](const Client& client) {
      return client.router == router &&
             (client.request == 0 || !router->core.received(client.request).ended);
    };
    if (router->runs() && std::ranges::none_of(clients_, is_open) && router->core.settled()) {
      cluster_.Exit(*router);
    }
  }
}

void Clients::Stop(RouterProcess& router) {
  stopping_.push_back(&router);
  router.core.dispatcher.StopAccepting(cluster_.now());
}

void Clients::OnAttempt(const cluster::Sequence& sequence) {
  Client& client = clients_.at(std::stoi(sequence.request_id()));
  // Prefill adds one token in each attempt, so any more have come from decode.
  if (sequence.tokens_size() > std::exchange(client.length, sequence.tokens_size()) + 1) {
    client.tries = 0;
  }
  client.tries += std::exchange(client.new_tries, 0);
  EXPECT_LE(client.tries, faults_) << "a fault cost a request more than one try";
  if (!client.max_tokens && sequence.tokens_size() + sequence.max_tokens() < kContext) {
    ++tally_.seen["open-ended on a small worker"];
  }
}

bool Clients::Submitted() const {
  return std::ranges::all_of(
      clients_, [](const Client& client) { return client.request != 0 || !client.router->runs(); });
}

void Clients::CheckAnswers() const {
  for (const Client& client : clients_) {
    if (client.request != 0) CheckAnswer(client);
  }
}

void Clients::CheckAnswer(const Client& client) const {
  const server::Received& received = client.router->core.received(client.request);
  const int room = kContext - static_cast<int>(client.prompt.size());
  const UndisturbedAnswer expected =
      Generate(client.prompt, client.max_tokens.value_or(room), client.stop);
  tally_.seen["tokens"] += received.usage.completion_tokens;
  if (const int cached = received.usage.cached_tokens; cached > 0) {
    ++tally_.seen[cached % kPageTokens == 0 ? "cache hits" : "copied pages"];
  }
  if (received.ended && received.error.ok()) {
    EXPECT_EQ(received.text, expected.text);
    EXPECT_EQ(received.finish, expected.finish);
    EXPECT_EQ(received.usage.completion_tokens, expected.tokens);
    ++tally_.seen[FinishReasonName(received.finish)];
    return;
  }
  EXPECT_THAT(expected.text, testing::StartsWith(received.text));
  if (received.ended) return CheckExcuse(client, received.error);
  EXPECT_TRUE(client.router->paused_until) << "a request never ended";
}

void Clients::CheckExcuse(const Client& client, const absl::Status& error) const {
  const bool owed_workers = promised_until_ && client.accepted < *promised_until_;
  const bool may_lack_workers = !owed_workers && client.router->long_outages > 0;
  const std::pair<const char*, bool> excuses[] = {
      {"hung up", client.hung_up},
      {"queue is full", true},
      {"times in a row", faults_ >= server::kMaxFailedTries},
      {"no worker", may_lack_workers},
      {"context",
       may_lack_workers && !client.owed_full_context && server::IsContextLengthExceeded(error)}};
  for (const auto& [words, holds] : excuses) {
    if (!holds || Message(error).find(words) == std::string_view::npos) continue;
    ++tally_.seen[words];
    return;
  }
  ADD_FAILURE() << "an accepted request was lost: " << error;
}

}  // namespace tandem::simulation
