#include "tools/loadgen/requests.h"

#include <nlohmann/json.hpp>

#include "server/json/json.h"

namespace tandem::loadgen {

absl::StatusOr<std::string> ParseExtraBody(std::string_view text) {
  ASSIGN_OR_RETURN(const server::Json object, server::ParseObject(text, "the value"));
  return server::Dump(object);
}

absl::StatusOr<RequestBuilder> RequestBuilder::Probe(Client& client, const Options& options) {
  RequestBuilder builder(options);
  const auto ask = [&](const std::string& prompt) {
    return client.SendAndWait(builder.Body(prompt, 1));
  };
  ASSIGN_OR_RETURN(Outcome first, ask("Hi"));
  if (first.failure && (first.failure->cause == "HTTP 400" || first.failure->cause == "HTTP 422")) {
    builder.ignore_eos_ = false;
    builder.notes_.emplace_back("The server refuses ignore_eos, so answers may end early.");
    ASSIGN_OR_RETURN(first, ask("Hi"));
  }
  RETURN_IF_ERROR(ProbeStatus(first));
  if (!first.usage) return builder;

  absl::StatusOr<PromptGenerator> measured =
      PromptGenerator::Calibrate([&](const std::string& prompt) -> absl::StatusOr<int> {
        ASSIGN_OR_RETURN(const Outcome outcome, ask(prompt));
        RETURN_IF_ERROR(ProbeStatus(outcome));
        return outcome.Tokens().input;
      });
  if (absl::IsFailedPrecondition(measured.status())) {
    builder.notes_.push_back(fmt::format(
        "Prompts are written with a word for each token, since {}.", Message(measured.status())));
    return builder;
  }
  ASSIGN_OR_RETURN(builder.prompts_, std::move(measured));
  return builder;
}

RequestBuilder::RequestBuilder(const Options& options)
    : model_(options.model),
      chat_(!options.url || options.url->chat),
      extra_(std::make_shared<nlohmann::json>(nlohmann::json::parse(options.extra_body))) {}

std::string RequestBuilder::Build(const PlannedRequest& request) const {
  return Body(prompts_.Build(request), request.output_tokens);
}

std::string RequestBuilder::Body(const std::string& prompt, int output_tokens) const {
  nlohmann::json body = {{"model", model_},
                         {"max_tokens", output_tokens},
                         {"stream", true},
                         {"stream_options", {{"include_usage", true}}}};
  if (ignore_eos_) body["ignore_eos"] = true;
  if (chat_) {
    body["messages"].push_back({{"role", "user"}, {"content", prompt}});
  } else {
    body["prompt"] = prompt;
  }
  body.merge_patch(*extra_);
  // If --extra-body removed max_tokens, send the limit under its newer name.
  if (!body.contains("max_tokens")) body.emplace("max_completion_tokens", output_tokens);
  return body.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace tandem::loadgen
