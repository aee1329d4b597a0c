#include "tools/loadgen/outcome.h"

namespace tandem::loadgen {

void Outcome::Receive(bool has_text, const std::string& finish_reason) {
  if (!has_text && finish_reason.empty()) return;
  last_token = Now();
  if (has_text) chunks.push_back(*last_token);
  if (!finish_reason.empty()) finished = true;
  // vLLM and SGLang report a failed request with these finish reasons.
  if (finish_reason == "error" || finish_reason == "abort") {
    failure = {"error in the stream", "the finish reason is " + finish_reason};
  }
}

std::optional<double> Outcome::Tpot() const {
  const int tokens = Tokens().output;
  if (tokens < 2) return std::nullopt;
  return (*last_token - FirstTokenAt()) / (tokens - 1);
}

Usage Outcome::Tokens() const {
  return usage.value_or(Usage{requested.input, static_cast<int>(chunks.size())});
}

}  // namespace tandem::loadgen
