#include "server/router.h"

#include <spdlog/spdlog.h>

#include <csignal>

#include "cli/commands/commands.h"
#include "cli/system/hub.h"
#include "cli/system/output.h"
#include "cli/system/signals.h"
#include "engine/config/families.h"

namespace tandem::cli {

absl::Status RunRouter(const Settings& settings) {
  server::RouterOptions options = settings.router;
  ASSIGN_OR_RETURN(options.credentials, access::Credentials::Load(settings.access));
  ASSIGN_OR_RETURN(options.model, FindModel(settings.model, ModelFiles::kWithoutWeights));
  ASSIGN_OR_RETURN(const engine::ModelConfig config, engine::ReadModelConfig(options.model));
  options.vocab_size = config.vocab_size;
  options.max_positions = config.max_positions;
  if (options.served_name.empty()) options.served_name = settings.model;

  ASSIGN_OR_RETURN(StopSignals signals, StopSignals::Catch());
  ASSIGN_OR_RETURN(const std::unique_ptr<server::Router> router, server::Router::Start(options));
  RETURN_IF_ERROR(Print(fmt::format("ready grpc={} http={} join={}\n", router->grpc().ToString(),
                                    router->http().ToString(), router->join().ToString())));
  if (signals.Wait(absl::InfiniteDuration()) == SIGTERM) {
    router->StopAccepting();
    spdlog::info("draining {} open requests; another signal stops at once",
                 router->open_requests());
    while (router->open_requests() > 0 && !signals.Wait(absl::Milliseconds(20))) {
    }
  }
  return absl::OkStatus();
}

}  // namespace tandem::cli
