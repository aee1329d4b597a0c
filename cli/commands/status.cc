#include <fmt/format.h>
#include <google/protobuf/util/json_util.h>

#include "cli/commands/commands.h"
#include "cli/system/output.h"
#include "tools/common/router_client.h"
#include "tools/common/table.h"

namespace tandem::cli {
namespace {

absl::StatusOr<std::string> StatusAsJson(const v1::GetStatusResponse& status) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  // This makes a cluster without workers print "workers": [].
  options.always_print_primitive_fields = true;
  std::string json;
  const auto printed = google::protobuf::util::MessageToJsonString(status, &json, options);
  if (!printed.ok()) return Internal("cannot print the status: {}", printed.ToString());
  return json;
}

std::string DescribeRevenue(const v1::GetStatusResponse& status) {
  if (!status.has_revenue_dollars_per_hour()) return "revenue unknown (no --price-* flag)";
  return fmt::format("revenue ${} an hour, margin {}",
                     tools::FormatNumber(status.revenue_dollars_per_hour()),
                     status.has_cost_profit_margin_ratio()
                         ? tools::FormatPercent(status.cost_profit_margin_ratio())
                         : "unknown (no --device-hour-price)");
}

std::string DescribePools(const v1::GetStatusResponse& status) {
  tools::Table table = {{"POOL", "WORKERS", "DESIRED", "BUSY", "TOKENS/S", "$/HOUR", "$/M TOKENS"}};
  for (const v1::PoolStatus& pool : status.pools()) {
    table.push_back(
        {pool.pool(), fmt::to_string(pool.workers()), fmt::to_string(pool.desired_workers()),
         tools::FormatPercent(pool.busy_ratio()), tools::FormatNumber(pool.tokens_per_second()),
         pool.cost_dollars_per_hour() > 0 ? tools::FormatNumber(pool.cost_dollars_per_hour()) : "-",
         pool.has_cost_dollars_per_million_tokens()
             ? tools::FormatNumber(pool.cost_dollars_per_million_tokens())
             : "-"});
  }
  return fmt::format("\n{}over the last {:.0f} s: {}\n", tools::FormatTable(table),
                     status.window_seconds(), DescribeRevenue(status));
}

std::string StatusAsTable(const v1::GetStatusResponse& status) {
  tools::Table table = {{"ID", "POOL", "STATE", "PID", "RANKS", "REQUESTS", "KV PAGES", "METRICS"}};
  for (const v1::WorkerStatus& worker : status.workers()) {
    table.push_back({worker.id(), worker.pool(), worker.state(), fmt::to_string(worker.pid()),
                     fmt::to_string(worker.ranks()), fmt::to_string(worker.requests()),
                     fmt::format("{}/{}", worker.kv_pages_used(), worker.kv_pages_total()),
                     fmt::to_string(fmt::join(worker.metrics(), ","))});
  }
  return fmt::format(
      "model: {}\n{}{}", status.model(),
      status.workers().empty() ? "no worker has joined\n" : tools::FormatTable(table),
      DescribePools(status));
}

}  // namespace

absl::Status RunStatus(const Settings& settings) {
  ASSIGN_OR_RETURN(const v1::GetStatusResponse status, tools::GetRouterStatus(settings.client()));
  if (!settings.json) return Print(StatusAsTable(status));
  ASSIGN_OR_RETURN(const std::string json, StatusAsJson(status));
  return Print(json);
}

}  // namespace tandem::cli
