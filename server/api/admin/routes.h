#pragma once

#include "server/lifecycle/cluster.h"
#include "server/net/http_routes.h"

namespace tandem::server {

// Adds the operator's routes: /health, /ready, /status and /metrics. `cluster` and `metrics` must
// outlive them.
void AddAdminRoutes(const Cluster& cluster, Metrics& metrics, HttpRoutes& routes);

}  // namespace tandem::server
