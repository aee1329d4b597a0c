// Hashes that tell checkpoints apart. Disk caches are filed by them, so they must never change.
#pragma once

#include <string>

#include "engine/checkpoint/safetensors.h"

namespace tandem::engine {

// As Weights::Fingerprint and Weights::Digest.
absl::StatusOr<std::string> FingerprintOf(const TensorEntries& entries);
absl::StatusOr<std::string> DigestOf(const TensorEntries& entries);

}  // namespace tandem::engine
