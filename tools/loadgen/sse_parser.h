#pragma once

#include <string>
#include <string_view>

#include "tools/loadgen/outcome.h"

namespace tandem::loadgen {

// Parses the server-sent events of a completion or a chat completion into an outcome. The bytes may
// be split at any point. `outcome` must outlive the parser.
class SseParser {
 public:
  explicit SseParser(Outcome& outcome) : outcome_(outcome) {}

  // Returns false once the outcome has a failure.
  bool Read(std::string_view bytes);
  // Accepts a last event that lacks its closing blank line, unless the event was cut off.
  void Close();

  bool saw_events() const { return saw_events_; }

 private:
  void EndLine();
  void EndEvent();

  Outcome& outcome_;
  std::string line_;
  std::string data_;
  bool saw_events_ = false;
};

// Returns the message of an error body in OpenAI's or a similar format, or else the whole body.
std::string ErrorMessage(std::string_view body);

}  // namespace tandem::loadgen
