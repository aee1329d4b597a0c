#pragma once

#include "server/frontend/service.h"
#include "server/net/http_routes.h"

namespace tandem::server {

// Adds OpenAI's Chat Completions, Completions and Models APIs, and vLLM's /tokenize and
// /detokenize. `service` must outlive them.
void AddOpenAiRoutes(Service& service, HttpRoutes& routes);

}  // namespace tandem::server
