#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/frontend/call.h"
#include "server/frontend/served_model.h"
#include "server/json/json.h"
#include "server/net/http_routes.h"

namespace tandem::server {

// Writes a call's events in the format of OpenAI's Chat Completions or Completions API: as one JSON
// object, or as server-sent events. Nothing is sent before the first token, so that a request which
// fails before it gets the failure's own HTTP status. Not thread-safe.
class CompletionWriter {
 public:
  CompletionWriter(std::unique_ptr<Call> call, bool chat, const ServedModel& model)
      : call_(std::move(call)), chat_(chat), model_(model) {}

  // Has the contract of HttpResponse.
  std::optional<HttpPart> Next();

 private:
  // Both begin with `event`, and take further ones from the call.
  HttpPart WholeResponse(Event event);
  HttpPart StreamPart(Event event);
  std::string ServerSentEvents(const Event& event) const;
  Json Envelope(Json choices) const;
  Json Choice(const ChoiceDelta& delta) const;

  std::unique_ptr<Call> call_;
  bool chat_;
  const ServedModel& model_;
  bool began_ = false;
};

}  // namespace tandem::server
