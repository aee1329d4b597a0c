// What the Hugging Face client has left on disk about the files that it downloaded.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "engine/checkpoint/checkpoint_file.h"

namespace tandem::engine {

// Returns the commit if `folder` is a snapshot in the client's cache, and otherwise nothing.
std::string HubRevision(const std::filesystem::path& folder);

// Returns the hub's SHA-256 of a file in the client's cache or in its --local-dir, but only if the
// file's times show that nothing has touched it since it was downloaded. The file must be larger
// than 10 MiB, since the hub may name a smaller one by its Git hash.
std::optional<std::string> HubDigest(const CheckpointFile& file);

}  // namespace tandem::engine
