#pragma once

#include <string>
#include <string_view>

#include "base/status.h"

namespace tandem::loadgen {

// The location of an OpenAI-compatible API.
struct Url {
  // Accepts a server's root, a base URL as OpenAI's clients take it, or the URL of a completions
  // route.
  static absl::StatusOr<Url> Parse(std::string_view text);

  // Such as "/chat/completions".
  std::string_view route() const { return chat ? "/chat/completions" : "/completions"; }
  // The URL for messages and reports. It leaves out the query, which may hold a secret.
  std::string Shown() const { return origin + base + std::string(route()); }

  // Such as "https://host:8000".
  std::string origin;
  // Such as "/v1".
  std::string base;
  // The query with its leading "?", or empty.
  std::string query;
  bool chat = true;
};

}  // namespace tandem::loadgen
