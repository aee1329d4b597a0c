#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/system/hub.h"
#include "cli/system/output.h"
#include "engine/model_identity.h"
#include "prefill/disk/entry.h"
#include "prefill/disk/migration.h"

namespace tandem::cli {
namespace {

// The owner is empty for --no-owner.
absl::StatusOr<std::string> MigrationOwner(const Settings& settings) {
  const MigrationOptions& migration = settings.migration;
  if (migration.owner && migration.no_owner) {
    return InvalidArgument("give either --owner or --no-owner, and not both");
  }
  if (migration.owner || migration.no_owner) return migration.owner.value_or("");
  if (settings.access.api_keys.size() == 1) return settings.access.api_keys.front_owner();
  return InvalidArgument(
      "migrate-cache needs the entries' owner: --owner with a key's name, --api-key with one key, "
      "or --no-owner if the routers have no keys");
}

}  // namespace

absl::Status CheckMigrationFlags(const Settings& settings) {
  if (!settings.worker.cache.disk) return InvalidArgument("migrate-cache needs --disk-cache");
  const auto is_model = [](const FlagValue& value) { return value.flag->name == "model"; };
  if (std::ranges::none_of(settings.given, is_model)) {
    return InvalidArgument("migrate-cache needs --model, the checkpoint that made the entries");
  }
  return MigrationOwner(settings).status();
}

absl::Status RunMigrateCache(const Settings& settings) {
  const std::filesystem::path& cache = *settings.worker.cache.disk;
  if (std::error_code error; !std::filesystem::is_directory(prefill::FormatRoot(cache), error)) {
    return NotFound("--disk-cache: {} holds no disk cache: {}", cache.string(), error.message());
  }
  ASSIGN_OR_RETURN(const std::string owner, MigrationOwner(settings));
  ASSIGN_OR_RETURN(const std::filesystem::path folder,
                   FindModel(settings.model, ModelFiles::kAll, settings.revision));
  ASSIGN_OR_RETURN(const engine::IdentifiedCheckpoint checkpoint,
                   engine::OpenCheckpoint(folder, /*random_weights=*/false));
  ASSIGN_OR_RETURN(const engine::CheckpointNames names,
                   engine::NamesOf(checkpoint.config, *checkpoint.weights, checkpoint.identity));
  ASSIGN_OR_RETURN(const std::filesystem::path record,
                   prefill::RecordMigration(cache, names, owner));
  return Print(fmt::format(
      "Recorded the owner and the checkpoint in {}. Prefill workers read that when they start.\n",
      record.string()));
}

}  // namespace tandem::cli
