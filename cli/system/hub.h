// Resolves --model to local files, and downloads them from Hugging Face if necessary.
#pragma once

#include <filesystem>
#include <string>

#include "base/status.h"
#include "engine/engine.h"

namespace tandem::cli {

enum class ModelFiles { kWithoutWeights, kAll };

inline ModelFiles FilesFor(const engine::EngineOptions& engine) {
  return engine.random_weights ? ModelFiles::kWithoutWeights : ModelFiles::kAll;
}

// Returns `model` if it is a folder. Otherwise it is a Hugging Face name, and the `hf` client
// downloads the missing files into the standard cache. The result is then the folder of one commit,
// whatever is published later. `revision` is a branch, a tag or a commit, or empty for the main
// branch. A cached model is found without a network. Blocks for as long as the download takes.
absl::StatusOr<std::filesystem::path> FindModel(const std::string& model, ModelFiles files,
                                                const std::string& revision);

// Returns `model` if it is a file, or the config.json of that folder or Hugging Face name. Nothing
// else is downloaded.
absl::StatusOr<std::filesystem::path> FindModelConfig(const std::string& model,
                                                      const std::string& revision);

}  // namespace tandem::cli
