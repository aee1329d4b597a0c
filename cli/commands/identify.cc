#include "cli/commands/commands.h"
#include "cli/system/hub.h"
#include "cli/system/output.h"
#include "engine/model_identity.h"

namespace tandem::cli {

absl::Status RunIdentify(const Settings& settings) {
  ASSIGN_OR_RETURN(const std::filesystem::path folder,
                   FindModel(settings.model, ModelFiles::kAll, settings.revision));
  ASSIGN_OR_RETURN(const engine::IdentifiedCheckpoint checkpoint,
                   engine::OpenCheckpoint(folder, /*random_weights=*/false));
  const ModelIdentity& identity = checkpoint.identity;
  const auto or_none = [](const std::string& part) { return part.empty() ? "none" : part; };
  return Print(fmt::format("config: {}\ntokenizer: {}\nweights: {}\nrevision: {}\n",
                           identity.config, or_none(identity.tokenizer), identity.weights,
                           or_none(identity.revision)));
}

}  // namespace tandem::cli
