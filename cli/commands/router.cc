#include "server/router.h"

#include <spdlog/spdlog.h>

#include <csignal>

#include "cli/commands/commands.h"
#include "cli/system/hub.h"
#include "cli/system/output.h"
#include "cli/system/signals.h"
#include "engine/model_identity.h"

namespace tandem::cli {
namespace {

// A router does not hold up its start to hash more than this.
constexpr uint64_t kMaxBytesForRouterToHash = uint64_t{8} << 30;

// Reads the files that the router itself uses.
absl::StatusOr<engine::IdentifiedConfig> ReadRouterModel(const server::RouterOptions& options) {
  ASSIGN_OR_RETURN(engine::IdentifiedConfig model, engine::ReadIdentifiedConfig(options.model));
  ASSIGN_OR_RETURN(model.identity.chat,
                   engine::ChatDigest(options.model, options.chat_template.value_or("")));
  return model;
}

// A router needs no weights. If its folder has them, they say which its workers must have.
ModelIdentity WithWeightsIn(const std::filesystem::path& folder,
                            const engine::IdentifiedConfig& model) {
  ModelIdentity identity = model.identity;
  const auto weights = engine::Weights::Open(folder);
  if (!weights.ok()) return identity;
  identity.sampled_weights = engine::ModelFingerprint(model.config, **weights);
  identity.weights =
      (*weights)->Digest({.max_hashed_bytes = kMaxBytesForRouterToHash}).value_or("");
  return identity;
}

}  // namespace

absl::Status RunRouter(const Settings& settings) {
  server::RouterOptions options = settings.router;
  ASSIGN_OR_RETURN(options.credentials, access::Credentials::Load(settings.access));
  ASSIGN_OR_RETURN(options.model,
                   FindModel(settings.model, ModelFiles::kWithoutWeights, settings.revision));
  ASSIGN_OR_RETURN(const engine::IdentifiedConfig model, ReadRouterModel(options));
  options.identity = WithWeightsIn(options.model, model);
  options.vocab_size = model.config.vocab_size;
  options.max_positions = model.config.max_positions;
  if (options.served_name.empty()) options.served_name = settings.model;

  ASSIGN_OR_RETURN(StopSignals signals, StopSignals::Catch());
  ASSIGN_OR_RETURN(const std::unique_ptr<server::Router> router, server::Router::Start(options));
  ASSIGN_OR_RETURN(const engine::IdentifiedConfig after_start, ReadRouterModel(options));
  if (after_start.identity != model.identity) {
    return DataLoss("the files of {} changed while they were being read", options.model.string());
  }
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
