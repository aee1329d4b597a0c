#include "engine/model_identity.h"

#include <xxhash.h>

#include "base/fingerprint.h"

namespace tandem::engine {

std::string ModelFingerprint(const EngineOptions& options, const ModelConfig& config,
                             const Weights& weights) {
  const std::string text = weights.Fingerprint() + " " + config.fingerprint_text;
  return fmt::format("{:016x}{}", XXH3_64bits(text.data(), text.size()),
                     options.weights == "int8" ? kInt8Suffix : "");
}

absl::StatusOr<std::string> KvOrigin(const EngineOptions& options, const ModelConfig& config,
                                     const Weights& weights, const std::string& arithmetic,
                                     bool fp8_dispatch) {
  std::string model = ModelFingerprint(options, config, weights);
  if (options.digest_weights) {
    ASSIGN_OR_RETURN(const std::string digest, weights.Digest());
    model += "-" + digest;
  }
  return fmt::format("{} {}{}", model, arithmetic, fp8_dispatch ? " fp8-dispatch" : "");
}

}  // namespace tandem::engine
