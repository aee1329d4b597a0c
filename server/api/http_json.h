// JSON responses over HTTP, for all protocols.
#pragma once

#include <string_view>

#include "server/json/json.h"
#include "server/net/http_routes.h"

namespace tandem::server {

HttpPart JsonResponse(const Json& body);
int HttpStatusOf(const absl::Status& error);

// The router's errors have the shape of OpenAI's, unless a protocol has a shape of its own.
Json ErrorJson(int status, std::string_view message, const char* code = nullptr);
HttpPart ErrorResponse(int status, std::string_view message);
HttpPart ErrorResponse(const absl::Status& error);

}  // namespace tandem::server
