// Marks the error of a prompt that is too long. Agents look for it, and then trim their history.
#pragma once

#include <absl/status/status.h>
#include <absl/strings/cord.h>

namespace tandem::server {

inline constexpr const char* kContextLengthExceeded = "context_length_exceeded";

inline absl::Status ContextLengthExceeded(absl::Status error) {
  error.SetPayload(kContextLengthExceeded, {});
  return error;
}

inline bool IsContextLengthExceeded(const absl::Status& error) {
  return error.GetPayload(kContextLengthExceeded).has_value();
}

}  // namespace tandem::server
