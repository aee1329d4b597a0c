#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/frontend/call.h"
#include "server/frontend/served_model.h"
#include "server/json/json_writer.h"
#include "server/net/http_routes.h"

namespace tandem::server {

// Writes a call's events in the format of OpenAI's Chat Completions or Completions API: as one JSON
// object, or as server-sent events. A stream's headers go out when the call is admitted, and a
// later error is its last event. An unstreamed response begins only when all of it is known, so
// that its status is true. Not thread-safe.
class CompletionWriter {
 public:
  CompletionWriter(std::unique_ptr<Call> call, bool chat, const ServedModel& model)
      : call_(std::move(call)), chat_(chat), model_(model) {}

  // Has the contract of HttpResponse.
  std::optional<HttpPart> Next();

 private:
  std::optional<HttpPart> FirstPart();
  // Writes the events that are ready into the next part's body, which may leave it empty.
  HttpPart NextBody();

  // These add to `json_`.
  void WriteStreamed(Event event);
  void WriteUnstreamed(Event event);
  void WriteEnvelope();
  void WriteChoice(ChoiceDelta delta);

  std::unique_ptr<Call> call_;
  bool chat_;
  const ServedModel& model_;
  JsonWriter json_;
  // The text with which the object and every chunk begin, up to the first choice.
  std::string envelope_;
  bool sent_headers_ = false;
  bool took_last_event_ = false;
};

}  // namespace tandem::server
