#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "tools/loadgen/client.h"
#include "tools/loadgen/prompt.h"

namespace tandem::loadgen {

// Checks that the value of --extra-body is a JSON object, and returns it as compact JSON.
absl::StatusOr<std::string> ParseExtraBody(std::string_view text);

// Builds the JSON bodies of requests, adapted to one server.
class RequestBuilder {
 public:
  // Sends a few one-token requests, to learn whether the server accepts `ignore_eos` and how it
  // tokenizes prompts. Fails if the server does not answer them.
  static absl::StatusOr<RequestBuilder> Probe(Client& client, const Options& options);

  std::string Build(const PlannedRequest& request) const;

  // Notes for the report about features that the server lacks.
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  explicit RequestBuilder(const Options& options);

  std::string Body(const std::string& prompt, int output_tokens) const;

  std::string model_;
  bool chat_;
  bool ignore_eos_ = true;
  std::shared_ptr<const nlohmann::json> extra_;
  PromptGenerator prompts_ = PromptGenerator::Uncalibrated();
  std::vector<std::string> notes_;
};

}  // namespace tandem::loadgen
