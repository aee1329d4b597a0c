// How routers, workers and disk caches tell one model, and one way of computing it, from another.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "base/model_identity.h"
#include "engine/checkpoint/weights.h"
#include "engine/engine.h"

namespace tandem::engine {

struct IdentifiedConfig {
  ModelConfig config;
  ModelIdentity identity;
};

// Reads config.json. The identity has its digest, the tokenizer's, and the hub's commit.
absl::StatusOr<IdentifiedConfig> ReadIdentifiedConfig(const std::filesystem::path& folder);

struct IdentifiedCheckpoint : IdentifiedConfig {
  std::unique_ptr<Weights> weights;
};

// The same with the weights, which are hashed unless their digests are known.
absl::StatusOr<IdentifiedCheckpoint> OpenCheckpoint(const std::filesystem::path& folder,
                                                    bool random_weights);

// ModelIdentity::chat. `chat_template` is the file that replaces the model's templates, or empty.
absl::StatusOr<std::string> ChatDigest(const std::filesystem::path& folder,
                                       const std::filesystem::path& chat_template);

// A hash of the settings as this release reads them, of the tensors' shapes, and of samples of the
// weights. Disk caches are filed by it, so its value for a model must never change.
std::string ModelFingerprint(const ModelConfig& config, const Weights& weights);

// CheckpointNames::exact. `identity` must have the weights.
std::string ExactName(const std::string& fingerprint, const ModelIdentity& identity);

// Reads up to 32 GiB of experts, and all other weights.
absl::StatusOr<CheckpointNames> NamesOf(const ModelConfig& config, const Weights& weights,
                                        const ModelIdentity& identity);

// A name from CheckpointNames, marked if `options` round the weights.
std::string WithQuantization(std::string name, const EngineOptions& options);

// Returns an error on all ranks unless they have the same `name`, and no two have different
// tokenizers. All ranks must call it.
absl::Status CheckRanksAgree(ep::ProcessGroup& group, const std::string& name,
                             const ModelIdentity& identity);

}  // namespace tandem::engine
