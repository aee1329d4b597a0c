#include "tools/loadgen/client.h"

#include "server/json/json.h"
#include "server/text/utf8.h"

namespace tandem::loadgen {

absl::StatusOr<Outcome> Client::SendAndWait(std::string body) {
  Outcome outcome;
  Send(std::move(body), outcome);
  while (!outcome.ended) {
    if (interrupted()) {
      CancelAll();
      return InterruptedEarly();
    }
    Poll(0.1);
  }
  return outcome;
}

void Client::Send(std::string body, Outcome& outcome) {
  ++counts_.open;
  outcome.sent = Now();
  Begin(std::move(body), outcome);
}

void Client::End(Outcome& outcome, std::optional<Failure> failure) {
  outcome.ended = Now();
  if (!outcome.failure) outcome.failure = std::move(failure);
  if (!outcome.failure && !outcome.finished) {
    outcome.failure = {"stream cut off", "the stream ended before the answer did"};
  }
  if (!outcome.failure && !outcome.last_token) {
    outcome.failure = {"bad reply", "the stream held no answer"};
  }
  if (outcome.failure) outcome.failure->message = OneLine(outcome.failure->message);
  --counts_.open;
  ++(outcome.failure ? counts_.failed : counts_.completed);
}

absl::Status InterruptedEarly() {
  return absl::CancelledError("interrupted before anything was measured");
}

absl::Status ProbeStatus(const Outcome& outcome) {
  if (!outcome.failure) return absl::OkStatus();
  return Unavailable("a trial request failed: {}: {}", outcome.failure->cause,
                     outcome.failure->message);
}

std::string OneLine(std::string_view text) {
  const std::string valid = server::Shorten(text, 300);
  std::string line;
  for (std::string_view rest = valid; !rest.empty();) {
    const text::Character character = text::FirstCharacter(rest);
    const bool control = character.code < 0x20 || (character.code >= 0x7F && character.code < 0xA0);
    text::AppendCharacter(control ? U' ' : character.code, line);
    rest.remove_prefix(character.bytes);
  }
  return line;
}

}  // namespace tandem::loadgen
