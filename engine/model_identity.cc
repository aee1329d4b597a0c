#include "engine/model_identity.h"

#include <xxhash.h>

#include <algorithm>

#include "base/files.h"
#include "base/fingerprint.h"
#include "engine/checkpoint/hub_records.h"
#include "engine/checkpoint/sha256.h"
#include "engine/config/families.h"

namespace tandem::engine {
namespace {

namespace fs = std::filesystem;

// Hashes those of the small files that the folder has.
absl::StatusOr<DigestsByName> DigestsOfPresent(const fs::path& folder,
                                               std::initializer_list<const char*> names) {
  DigestsByName digests;
  for (const char* name : names) {
    if (std::error_code error; !fs::exists(folder / name, error)) continue;
    ASSIGN_OR_RETURN(const std::string content, ReadFile(folder / name));
    digests[name] = Sha256::Of(content);
  }
  return digests;
}

absl::StatusOr<std::string> TokenizerDigest(const fs::path& folder) {
  ASSIGN_OR_RETURN(const DigestsByName digests,
                   DigestsOfPresent(folder, {"special_tokens_map.json", "tiktoken.model",
                                             "tokenizer.json", "tokenizer_config.json"}));
  const bool has_tokenizer =
      digests.contains("tokenizer.json") || digests.contains("tiktoken.model");
  return has_tokenizer ? CombinedDigest(digests) : "";
}

uint64_t ShortHash(std::string_view text) { return XXH3_64bits(text.data(), text.size()); }

}  // namespace

absl::StatusOr<IdentifiedConfig> ReadIdentifiedConfig(const fs::path& folder) {
  const fs::path path = folder / "config.json";
  IdentifiedConfig result;
  ASSIGN_OR_RETURN(const std::string before, ReadFile(path));
  ASSIGN_OR_RETURN(result.config, ReadModelConfig(folder));
  ASSIGN_OR_RETURN(const std::string after, ReadFile(path));
  if (after != before) return DataLoss("{} changed while it was being read", path.string());
  result.identity.config = Sha256::Of(before);
  ASSIGN_OR_RETURN(result.identity.tokenizer, TokenizerDigest(folder));
  result.identity.revision = HubRevision(folder);
  return result;
}

absl::StatusOr<IdentifiedCheckpoint> OpenCheckpoint(const fs::path& folder, bool random_weights) {
  ASSIGN_OR_RETURN(IdentifiedConfig model, ReadIdentifiedConfig(folder));
  ASSIGN_OR_RETURN(std::unique_ptr<Weights> weights,
                   random_weights ? Weights::Random(model.config) : Weights::Open(folder));
  ASSIGN_OR_RETURN(model.identity.weights, weights->Digest({}));
  return IdentifiedCheckpoint{std::move(model), std::move(weights)};
}

absl::StatusOr<std::string> ChatDigest(const fs::path& folder, const fs::path& chat_template) {
  ASSIGN_OR_RETURN(DigestsByName digests,
                   DigestsOfPresent(folder, {"additional_chat_templates/tool_use.jinja",
                                             "chat_template.jinja", "generation_config.json"}));
  // A pipe, as in `--chat-template <(...)`, can be read only once, and that is left to the router.
  if (std::error_code error; fs::is_regular_file(chat_template, error)) {
    ASSIGN_OR_RETURN(const std::string content, ReadFile(chat_template));
    digests["--chat-template"] = Sha256::Of(content);
  }
  return CombinedDigest(digests);
}

std::string ModelFingerprint(const ModelConfig& config, const Weights& weights) {
  return fmt::format("{:016x}", ShortHash(weights.Fingerprint() + " " + config.fingerprint_text));
}

std::string ExactName(const std::string& fingerprint, const ModelIdentity& identity) {
  return fmt::format("{}-{}", fingerprint, Sha256::Of(identity.config + " " + identity.weights));
}

absl::StatusOr<CheckpointNames> NamesOf(const ModelConfig& config, const Weights& weights,
                                        const ModelIdentity& identity) {
  const std::string fingerprint = ModelFingerprint(config, weights);
  ASSIGN_OR_RETURN(const Format1Hash digest, weights.Format1Digest());
  return CheckpointNames{.exact = ExactName(fingerprint, identity),
                         .format1 = fmt::format("{}-{}", fingerprint, digest.text),
                         .format1_covers_all_weights = digest.covers_all_weights};
}

std::string WithQuantization(std::string name, const EngineOptions& options) {
  // The mark follows the fingerprint, with which every name begins.
  if (options.weights == "int8") name.insert(std::min(name.find('-'), name.size()), kInt8Suffix);
  return name;
}

absl::Status CheckRanksAgree(ep::ProcessGroup& group, const std::string& name,
                             const ModelIdentity& identity) {
  struct Hashes {
    uint64_t model;
    // 0 for a rank without one.
    uint64_t tokenizer;
  };
  const Hashes own{ShortHash(name), identity.tokenizer.empty() ? 0 : ShortHash(identity.tokenizer)};
  ASSIGN_OR_RETURN(const std::vector<Hashes> all, ep::AllGather(group, own));
  const auto with_tokenizer =
      std::ranges::find_if(all, [](const Hashes& rank) { return rank.tokenizer != 0; });
  constexpr std::string_view kRemedy = "give all ranks the same checkpoint";
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (all[rank].model != all[0].model) {
      return FailedPrecondition("rank {} has another config.json or other weights than rank 0; {}",
                                rank, kRemedy);
    }
    if (all[rank].tokenizer != 0 && all[rank].tokenizer != with_tokenizer->tokenizer) {
      return FailedPrecondition("rank {} has another tokenizer than rank {}; {}", rank,
                                with_tokenizer - all.begin(), kRemedy);
    }
  }
  return absl::OkStatus();
}

}  // namespace tandem::engine
