// The 64-bit hashes by which format 1 of the disk cache names a checkpoint. They must never change.
#pragma once

#include <string>

#include "engine/checkpoint/safetensors.h"
#include "engine/checkpoint/weights.h"

namespace tandem::engine {

// As Weights::Fingerprint and Weights::Format1Digest.
absl::StatusOr<std::string> FingerprintOf(const TensorEntries& entries);
absl::StatusOr<Format1Hash> Format1DigestOf(const TensorEntries& entries);

}  // namespace tandem::engine
