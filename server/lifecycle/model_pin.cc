#include "server/lifecycle/model_pin.h"

#include <xxhash.h>

#include "base/fingerprint.h"

namespace tandem::server {
namespace {

bool KnownToDiffer(std::string_view one, std::string_view other) {
  return !one.empty() && !other.empty() && one != other;
}

std::string DigestDifference(std::string_view part, std::string_view theirs,
                             std::string_view ours) {
  return fmt::format("the digest of its {} is {:.16}, not {:.16}", part, theirs, ours);
}

std::string_view WeightsFlagOf(const cluster::Hello& hello) {
  return hello.weights_fingerprint().ends_with(kInt8Suffix) ? "int8" : "stored";
}

}  // namespace

absl::Status ModelPin::Admit(const cluster::Hello& hello) {
  RETURN_IF_ERROR(CheckAgainstOwnFiles(hello));
  if (first_) return CheckAgainstFirstWorker(hello);
  first_ = hello;
  const std::string text =
      fmt::format("{}\n{}\n{}\n{}\n{}\n{}", own_.config, own_.tokenizer, own_.chat,
                  hello.model().weights(), WeightsFlagOf(hello), hello.kv_format());
  fingerprint_ = fmt::format("fp_{:016x}", XXH3_64bits(text.data(), text.size()));
  return absl::OkStatus();
}

absl::Status ModelPin::CheckAgainstOwnFiles(const cluster::Hello& hello) const {
  const cluster::ModelIdentity& model = hello.model();
  if (KnownToDiffer(model.config(), own_.config)) {
    return OtherModel(hello, DigestDifference("config.json", model.config(), own_.config));
  }
  if (KnownToDiffer(model.tokenizer(), own_.tokenizer)) {
    return OtherModel(hello, DigestDifference("tokenizer", model.tokenizer(), own_.tokenizer));
  }
  if (first_ || model.weights().empty() || model.weights() == kRandomWeights) {
    return absl::OkStatus();
  }
  // During a rolling update, the first worker to find a new router may have the previous weights.
  if (!own_.weights.empty()) {
    if (model.weights() == own_.weights) return absl::OkStatus();
    return OtherModel(hello, DigestDifference("weights", model.weights(), own_.weights));
  }
  if (!hello.weights_fingerprint().starts_with(own_.sampled_weights)) {
    return OtherModel(hello, "its weights are not those in the router's folder");
  }
  if (KnownToDiffer(model.revision(), own_.revision)) {
    return OtherModel(hello, fmt::format("it has the commit {}", model.revision()));
  }
  return absl::OkStatus();
}

absl::Status ModelPin::CheckAgainstFirstWorker(const cluster::Hello& hello) const {
  const std::string& weights = first_->model().weights();
  if (hello.model().weights() != weights) {
    return OtherModel(hello, DigestDifference("weights", hello.model().weights(), weights));
  }
  constexpr std::string_view kAdvice = "To change that, restart the router";
  if (WeightsFlagOf(hello) != WeightsFlagOf(*first_)) {
    return FailedPrecondition(
        "the worker has other weights than the router's first worker: {}, not {} (--weights). {}",
        WeightsFlagOf(hello), WeightsFlagOf(*first_), kAdvice);
  }
  // With equal files, this happens if two releases read config.json differently.
  if (hello.weights_fingerprint() != first_->weights_fingerprint()) {
    return OtherModel(hello,
                      fmt::format("its fingerprint is {}, not {}", hello.weights_fingerprint(),
                                  first_->weights_fingerprint()));
  }
  if (hello.kv_format() != first_->kv_format()) {
    return FailedPrecondition(
        "the worker has another KV format than the router's first worker: {}, not {} "
        "(--kv-dtype). {}",
        hello.kv_format(), first_->kv_format(), kAdvice);
  }
  return absl::OkStatus();
}

absl::Status ModelPin::OtherModel(const cluster::Hello& hello, std::string_view difference) const {
  const std::string& revision =
      own_.revision.empty() && first_ ? first_->model().revision() : own_.revision;
  const std::string remedy = KnownToDiffer(hello.model().revision(), revision)
                                 ? "Start the worker with --revision " + revision
                                 : "Give the worker the checkpoint that the router serves";
  return FailedPrecondition(
      "the worker has another model than the router: {}. {}, or restart the router with the "
      "worker's model",
      difference, remedy);
}

}  // namespace tandem::server
