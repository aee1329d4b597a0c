#include "tests/server/support.h"

#include <algorithm>
#include <utility>

namespace tandem::server {

const text::Tokenizer& TestTokenizer() {
  static const text::Tokenizer tokenizer = text::Tokenizer::Load("tests/data/tiny-v3").value();
  return tokenizer;
}

cluster::Hello HelloOf(const std::string& id, cluster::Pool pool, int kv_pages) {
  cluster::Hello hello;
  hello.set_protocol_version(cluster::PROTOCOL_VERSION);
  hello.set_worker_id(id);
  hello.set_pool(pool);
  hello.set_ranks(1);
  hello.set_weights_fingerprint("abc");
  hello.set_kv_format("fp8");
  hello.set_vocab_size(kVocabSize);
  hello.set_max_positions(1 << 20);
  hello.set_kv_pages_per_rank(kv_pages);
  hello.set_max_batch(8);
  hello.set_prefix_cache(true);
  return hello;
}

Generation GenerationOf(const std::vector<Token>& prompt, std::optional<int> max_tokens,
                        uint64_t group, const std::string& request_id) {
  cluster::Sequence sequence;
  sequence.mutable_tokens()->Add(prompt.begin(), prompt.end());
  sequence.set_choice_group(group);
  sequence.set_request_id(request_id);
  sequence.add_stop_tokens(kEndOfText);
  sequence.mutable_sampling()->set_repetition_penalty(1);
  return {std::move(sequence), max_tokens};
}

OutputProcessor::Prompt PromptOf(int tokens, const std::vector<std::string>& stops, int choices) {
  return {tokens, std::vector(choices, Detokenizer(text::TextStream(TestTokenizer(), stops)))};
}

uint64_t TestRouter::Submit(Generation generation, const std::vector<std::string>& stops, Time now,
                            std::optional<AdmissionId> call) {
  clients_.emplace_back(metrics_, now)
      .outputs.Start({PromptOf(generation.length(), stops)}, /*streaming=*/true);
  dispatcher.Submit(RequestId{clients_.size()}, std::move(generation), now, call);
  return clients_.size();
}

absl::Status TestRouter::Join(WorkerKey key, const cluster::Hello& hello, Time now) {
  RETURN_IF_ERROR(dispatcher.Join(key, hello, now));
  kv_index.AddWorker(key, hello);
  return absl::OkStatus();
}

void TestRouter::Receive(WorkerKey key, const cluster::WorkerMessage& message, Time now) {
  if (message.has_kv_events()) kv_index.ApplyEvents(key, message.kv_events());
  dispatcher.Receive(key, message, now);
}

void TestRouter::Leave(WorkerKey key, Time now) {
  dispatcher.Leave(key, now);
  kv_index.RemoveWorker(key);
}

void TestRouter::RoutePrefills(Time now) {
  Effects& effects = dispatcher.effects();
  for (const PlacementId id : std::exchange(effects.ended_prefills, {})) {
    kv_index.RemoveInFlight(id);
  }
  for (PrefixLookup& lookup : std::exchange(effects.lookups, {})) {
    const Demand demand = PrefillDemand(lookup.message.sequence(), lookup.needed_context);
    const std::optional<Placement> placement = dispatcher.PlacePrefill(
        std::move(lookup.message), demand, kv_index.Match(demand.tags), now);
    if (placement) kv_index.AddInFlight(*placement, demand);
  }
}

void TestRouter::DeliverOutputs(Time now) {
  for (auto& [id, output] : std::exchange(dispatcher.effects().outputs, {})) {
    Client& client = clients_.at(static_cast<size_t>(id) - 1);
    if (output.last()) TANDEM_CHECK(!std::exchange(client.last_index, output.index));
    client.max_index = std::max(client.max_index, output.index);
    TANDEM_CHECK(client.last_index.value_or(client.max_index) == client.max_index);
    if (client.outputs.Push(/*choice=*/0, std::move(output)).cancel) dispatcher.Cancel(id, now);
    Received& received = client.received;
    received.usage = client.outputs.usage();
    while (const std::optional<Event> event = client.outputs.Next()) {
      TANDEM_CHECK(!received.ended);
      if (const auto* delta = std::get_if<ChoiceDelta>(&*event)) {
        received.text += delta->reply.content;
        received.finish = delta->finish;
        continue;
      }
      received.ended = true;
      if (const auto* error = std::get_if<ResponseError>(&*event)) received.error = error->status;
    }
  }
}

void TestRouter::Settle(Time now) {
  while (!settled()) {
    RoutePrefills(now);
    DeliverOutputs(now);
  }
}

bool TestRouter::settled() {
  const Effects& effects = dispatcher.effects();
  return effects.lookups.empty() && effects.ended_prefills.empty() && effects.outputs.empty();
}

cluster::WorkerMessage HeartbeatMessage() {
  cluster::WorkerMessage message;
  message.mutable_heartbeat();
  return message;
}

cluster::WorkerMessage ComputingMessage(uint64_t attempt) {
  cluster::WorkerMessage message;
  message.mutable_computing()->set_attempt(attempt);
  return message;
}

cluster::WorkerMessage ReservedMessage(uint64_t attempt, uint64_t ticket) {
  cluster::WorkerMessage message;
  message.mutable_reserved()->set_attempt(attempt);
  message.mutable_reserved()->mutable_target()->set_ticket(ticket);
  return message;
}

cluster::WorkerMessage TokensMessage(uint64_t attempt, const std::vector<Token>& tokens) {
  cluster::WorkerMessage message;
  cluster::Tokens::Output& output = *message.mutable_tokens()->add_outputs();
  output.set_attempt(attempt);
  output.mutable_tokens()->Add(tokens.begin(), tokens.end());
  return message;
}

cluster::WorkerMessage DoneMessage(uint64_t attempt) {
  cluster::WorkerMessage message;
  message.mutable_done()->set_attempt(attempt);
  return message;
}

cluster::WorkerMessage FailedMessage(uint64_t attempt, cluster::Failed::Cause cause,
                                     const std::string& reason) {
  cluster::WorkerMessage message;
  message.mutable_failed()->set_attempt(attempt);
  message.mutable_failed()->set_cause(cause);
  message.mutable_failed()->set_message(reason);
  return message;
}

double ReadMetric(Metrics& metrics, const std::string& series) {
  const std::string text = metrics.Render({});
  const size_t line = text.find("\n" + series + " ");
  TANDEM_CHECK(line != std::string::npos);
  return std::stod(text.substr(line + series.size() + 2));
}

}  // namespace tandem::server
