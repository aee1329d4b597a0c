// One of the checkpoints in tests/data/generated, with what transformers makes of it.
#pragma once

#include "base/files.h"
#include "tests/engine/support/driver.h"
#include "tests/engine/support/scratch_model.h"

namespace tandem::engine {

class GeneratedCase {
 public:
  explicit GeneratedCase(const std::string& name)
      : expected_(ReadJsonObject(Generated("expected/" + name + ".json")).value()) {}

  bool IsLong() const { return expected_["tokens"].size() > 1000; }

  // A little more than transformers' own error when it computes in BF16.
  double Tolerance(const std::string& kv_dtype) const {
    return 1.2 * expected_["rounding_error"][kv_dtype].get<double>();
  }

  // Half of the scored positions are in the prompt, so that both forms of MLA count.
  double Error(const std::string& isa, const std::string& kv_dtype,
               const nlohmann::json& fault = nlohmann::json::object(),
               const std::string& weights = "stored") const {
    nlohmann::json changes = expected_["changes"];
    changes.update(fault);
    const ScratchModel model(Generated(expected_["model"]), changes);
    const auto engine =
        LoadPoisoned({.model = model.path(), .isa = isa, .kv_dtype = kv_dtype, .weights = weights});
    const int scored = static_cast<int>(expected_["top_ids"].size());
    Text text{expected_["tokens"]};
    text.prompt_length = text.size() - scored / 2;
    const auto rows =
        Score(*engine, text, std::min(engine->info().vocab_size, 128), text.size() - scored);
    MeanError error;
    for (int i = 0; i < scored; ++i) {
      error.Add(rows.at(i), expected_["top_ids"][i], expected_["top_logprobs"][i]);
    }
    return error.value();
  }

 private:
  nlohmann::json expected_;
};

}  // namespace tandem::engine
