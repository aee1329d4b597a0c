// JSON responses over HTTP, for all protocols.
#pragma once

#include <string_view>

#include "server/json/json.h"
#include "server/net/http_routes.h"

namespace tandem::server {

// A longer JSON response is written in pieces of about this size, and has no Content-Length.
inline constexpr size_t kJsonPieceBytes = size_t{64} << 10;

HttpPart JsonResponse(const Json& body);

// The router's errors have the shape of OpenAI's, unless a protocol has a shape of its own.
Json ErrorJson(const absl::Status& error);
HttpPart ErrorResponse(int status, std::string_view message);
HttpPart ErrorResponse(const absl::Status& error);

}  // namespace tandem::server
