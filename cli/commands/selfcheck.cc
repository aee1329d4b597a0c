#include "kernels/selfcheck.h"

#include <fmt/format.h>

#include "cli/commands/commands.h"
#include "cli/system/output.h"
#include "tools/common/table.h"
#include "transport/kv/selfcheck.h"

namespace tandem::cli {

absl::Status RunSelfCheck(const Settings& settings) {
  const engine::EngineOptions& engine = settings.worker.engine;
  ASSIGN_OR_RETURN(const kernels::SelfCheckReport report,
                   kernels::SelfCheck(engine.device, engine.isa));
  tools::Table table = {{"CHECK", "RESULT", "DETAIL"}};
  std::vector<std::string> failures;
  const auto add = [&](const std::string& check, bool passed, std::string_view detail) {
    table.push_back({check, passed ? "ok" : "FAILED", std::string(detail)});
    if (!passed) failures.push_back(check);
  };
  for (const kernels::CheckResult& result : report.results) {
    add(result.kernel, result.passed(),
        fmt::format("error {:.1e}, tolerance {:.1e}", result.error, result.tolerance));
  }
  transport::LinkOptions options = settings.worker.link;
  for (const std::string link : {"rdma", "shm", "tcp"}) {
    options.choice = link;
    const absl::Status status = transport::SelfCheckLink(options);
    if (absl::IsNotFound(status) && options.rdma.device.empty()) continue;
    add(link + " link", status.ok(), status.ok() ? "pages arrive intact" : Message(status));
  }
  RETURN_IF_ERROR(Print(fmt::format("device: {}\n{}", report.device, tools::FormatTable(table))));
  if (failures.empty()) return absl::OkStatus();
  return Internal("these checks failed: {}", fmt::to_string(fmt::join(failures, ", ")));
}

}  // namespace tandem::cli
