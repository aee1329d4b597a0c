#include "server/api/admin/routes.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "access/rules.h"
#include "server/api/http_json.h"

namespace tandem::server {
namespace {

Json PoolJson(const v1::PoolStatus& pool) {
  Json json = {{"pool", pool.pool()},
               {"workers", pool.workers()},
               {"desired_workers", pool.desired_workers()},
               {"busy_ratio", pool.busy_ratio()},
               {"tokens_per_second", pool.tokens_per_second()},
               {"cost_dollars_per_hour", pool.cost_dollars_per_hour()}};
  if (pool.has_cost_dollars_per_million_tokens()) {
    json["cost_dollars_per_million_tokens"] = pool.cost_dollars_per_million_tokens();
  }
  return json;
}

Json StatusJson(const v1::GetStatusResponse& status) {
  Json workers = Json::array();
  for (const v1::WorkerStatus& worker : status.workers()) {
    workers.push_back(
        {{"id", worker.id()},
         {"pool", worker.pool()},
         {"state", worker.state()},
         {"pid", worker.pid()},
         {"ranks", worker.ranks()},
         {"requests", worker.requests()},
         {"kv_pages_used", worker.kv_pages_used()},
         {"kv_pages_total", worker.kv_pages_total()},
         {"metrics", Json::array_t(worker.metrics().begin(), worker.metrics().end())}});
  }
  Json json = {{"model", status.model()}, {"workers", std::move(workers)}};
  for (const v1::PoolStatus& pool : status.pools()) json["pools"].push_back(PoolJson(pool));
  json["devices"] = status.devices();
  json["window_seconds"] = status.window_seconds();
  if (status.has_revenue_dollars_per_hour()) {
    json["revenue_dollars_per_hour"] = status.revenue_dollars_per_hour();
  }
  if (status.has_cost_profit_margin_ratio()) {
    json["cost_profit_margin_ratio"] = status.cost_profit_margin_ratio();
  }
  return json;
}

}  // namespace

void AddAdminRoutes(const Cluster& cluster, Metrics& metrics,
                    const access::Credentials& credentials, HttpRoutes& routes) {
  const auto add = [&](const char* path, std::function<HttpPart()> page) {
    routes.Add("GET", path,
               [page = std::move(page)](const HttpRequest&, const std::function<void()>&) {
                 return Immediate(page());
               });
  };
  add("/health", [&cluster] {
    const absl::Status health = cluster.CheckHealth();
    return health.ok() ? JsonResponse({{"status", "alive"}}) : ErrorResponse(health);
  });
  add("/ready", [&cluster] {
    const absl::Status ready = cluster.CheckReady();
    return ready.ok() ? JsonResponse({{"status", "ready"}}) : ErrorResponse(ready);
  });
  add("/status", [&cluster] { return JsonResponse(StatusJson(cluster.Status())); });
  routes.Add(
      "GET", "/metrics",
      [&cluster, &metrics, &credentials](const HttpRequest& request, const std::function<void()>&) {
        const Metrics::Money money = access::MaySeeMoney(credentials, request.authorization)
                                         ? Metrics::Money::kShown
                                         : Metrics::Money::kHidden;
        return Immediate({.headers = {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}},
                          .body = metrics.Render(cluster.ReadGauges(), money)});
      });
}

}  // namespace tandem::server
