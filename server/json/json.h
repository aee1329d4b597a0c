// Reads clients' JSON within limits, and writes JSON for them.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "base/status.h"

namespace tandem::server {

// Keys keep their order, since templates print them.
using Json = nlohmann::ordered_json;

inline constexpr size_t kMaxBodyBytes = size_t{32} << 20;
inline constexpr size_t kMaxJsonDepth = 64;
inline constexpr size_t kMaxJsonValues = size_t{1} << 21;

// Reads one JSON object within the limits above, in linear time. If a key repeats, the last wins.
// Errors call the text `subject`.
absl::StatusOr<Json> ParseObject(std::string_view text, std::string_view subject = "the request");
// For several texts that share one limit. `values` counts the values of all of them.
absl::StatusOr<Json> ParseObject(std::string_view text, std::string_view subject, size_t& values);

// Invalid UTF-8 becomes U+FFFD.
std::string Dump(const Json& value);

// At most `bytes` of `text` and an ellipsis, as valid UTF-8.
std::string Shorten(std::string_view text, size_t bytes);

// The beginning of a client's text in quotes, for an error message.
std::string Quote(std::string_view text);

// A few words that show a client which of its values is meant.
std::string Describe(const Json& value);

}  // namespace tandem::server
