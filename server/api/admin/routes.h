#pragma once

#include "access/credentials.h"
#include "server/lifecycle/cluster.h"
#include "server/net/http_routes.h"

namespace tandem::server {

// Adds the operator's routes: /health, /ready, /status and /metrics. The other arguments must
// outlive them.
void AddAdminRoutes(const Cluster& cluster, Metrics& metrics,
                    const access::Credentials& credentials, HttpRoutes& routes);

}  // namespace tandem::server
