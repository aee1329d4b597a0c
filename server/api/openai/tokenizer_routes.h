#pragma once

#include "server/frontend/service.h"
#include "server/net/http_routes.h"

namespace tandem::server {

// Adds vLLM's /tokenize and /detokenize. `service` must outlive them.
void AddTokenizerRoutes(Service& service, HttpRoutes& routes);

}  // namespace tandem::server
