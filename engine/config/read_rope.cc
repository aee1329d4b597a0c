#include "engine/config/read_rope.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <utility>

namespace tandem::engine {
namespace {

constexpr double kTwoPi = 2 * std::numbers::pi;

// Every scaling divides a share of each pair's frequency by one factor. This gives the share, to be
// clamped to [0, 1], from the pair's index and its plain frequency.
using InterpolatedShare = std::function<double(int pair, double frequency)>;

InterpolatedShare Llama3Share(const ConfigReader& rope, int trained_positions) {
  const double low = rope.Number("low_freq_factor", 0, 1e-6, 1e6);
  const double high = rope.Number("high_freq_factor", 0, 1e-6, 1e6);
  rope.Require(high >= low, "high_freq_factor", "it must be at least low_freq_factor");
  return [=](int, double frequency) {
    const double turns = trained_positions * frequency / kTwoPi;
    return (high - turns) / std::max(high - low, 1e-9);
  };
}

InterpolatedShare YarnShare(const ConfigReader& rope, int trained_positions, int rotary_dim,
                            double theta) {
  // The pair that turns as often as `key` says within the trained context.
  const auto pair_for = [&](const char* key, double fallback) {
    const double turns = rope.Number(key, 0, 0, 1e6);
    return rotary_dim * std::log(trained_positions / (kTwoPi * (turns > 0 ? turns : fallback))) /
           (2 * std::log(theta));
  };
  const bool truncate = rope.Bool("truncate", true);
  const double fast = pair_for("beta_fast", 32);
  const double slow = pair_for("beta_slow", 1);
  const double low = std::max(truncate ? std::floor(fast) : fast, 0.0);
  const double high = std::min(truncate ? std::ceil(slow) : slow, rotary_dim - 1.0);
  return [=](int pair, double) { return (pair - low) / (high == low ? 0.001 : high - low); };
}

double YarnGain(double factor, double weight) { return 1 + 0.1 * weight * std::log(factor); }

// `attn_factor` is from YaRN's own code, and multiplies the implied value as in vLLM and SGLang.
// `attention_factor` is transformers' key, and is the final value.
float YarnMscale(const ConfigReader& rope, double factor, double all_dim) {
  const double mscale = rope.Number("mscale", 0, 0, 100);
  const double implied = mscale > 0 && all_dim > 0
                             ? YarnGain(factor, mscale) / YarnGain(factor, all_dim)
                             : YarnGain(factor, 1);
  const double attn_factor = rope.Number("attn_factor", 1, 1e-2, 1e2);
  return static_cast<float>(rope.Number("attention_factor", implied * attn_factor, 1e-3, 1e3));
}

ConfigReader RopeSection(const ConfigReader& model) {
  const ConfigReader old = model.Section("rope_scaling");
  ConfigReader rope = old.empty() ? model.Section("rope_parameters") : old;
  if (!old.empty()) {
    // rope_scaling takes the place of the scaling in rope_parameters, but of nothing else there.
    const ConfigReader replaced = model.Section("rope_parameters");
    replaced.Ignore({"rope_type", "type", "rope_theta", "factor",
                     "original_max_position_embeddings", "low_freq_factor", "high_freq_factor",
                     "beta_fast", "beta_slow", "mscale", "mscale_all_dim"});
    replaced.SupportOnly("partial_rotary_factor", "1");
    replaced.RefuseUnread();
  }
  rope.Support(!rope.Has("full_attention"), "full_attention",
               "tandem does not support RoPE settings by layer type");
  for (const ConfigReader* level : {&model, &std::as_const(rope)}) {
    level->Support(level->Number("partial_rotary_factor", 1, 0, 1) == 1, "partial_rotary_factor",
                   "tandem rotates whole heads only");
  }
  return rope;
}

// A user who adds rope_scaling to a file in the new spelling leaves the base in rope_parameters.
double ReadTheta(const ConfigReader& model, const ConfigReader& rope) {
  const ConfigReader parameters = model.Section("rope_parameters");
  model.Ignore({"rope_theta"});
  const ConfigReader& outer = model.Has("rope_theta") ? model : parameters;
  return (rope.Has("rope_theta") ? rope : outer).Number("rope_theta", 10000, 2, 1e15);
}

}  // namespace

ScaledRope ReadRope(const ConfigReader& model, int rotary_dim, int max_positions) {
  const ConfigReader rope = RopeSection(model);
  const std::string type = rope.Choice(rope.Has("rope_type") ? "rope_type" : "type", "default",
                                       {"default", "linear", "llama3", "yarn"});
  const double theta = ReadTheta(model, rope);
  const char* const trained_key = "original_max_position_embeddings";
  const int trained =
      (model.Has(trained_key) ? model : rope).Int(trained_key, max_positions, 1, kMaxPositions);
  const double implied_factor = type == "yarn" ? 1.0 * max_positions / trained : 0;
  const double factor = type == "default" ? 1 : rope.Number("factor", implied_factor, 1, 1e6);
  const double all_dim = rope.Number("mscale_all_dim", 0, 0, 100);

  ScaledRope result{.mla_softmax_factor = std::pow(YarnGain(factor, all_dim), 2),
                    .max_positions = max_positions};
  InterpolatedShare share = [](int, double) { return 1.0; };
  if (type == "llama3") share = Llama3Share(rope, trained);
  if (type == "yarn") {
    share = YarnShare(rope, trained, rotary_dim, theta);
    rope.SupportOnly("extrapolation_factor", "1");
    rope.SupportOnly("apply_yarn_scaling", "true");
    result.rope.mscale = YarnMscale(rope, factor, all_dim);
    result.max_positions =
        static_cast<int>(std::clamp<double>(factor * trained, max_positions, kMaxPositions));
  }
  for (int pair = 0; pair < rotary_dim / 2; ++pair) {
    const double plain = std::pow(theta, -2.0 * pair / rotary_dim);
    const double interpolated = std::clamp(share(pair, plain), 0.0, 1.0);
    result.rope.inv_freq.push_back(
        static_cast<float>(plain * (1 - interpolated + interpolated / factor)));
  }
  // Files that transformers has saved hold both spellings of these. It never reads `finetuned`.
  rope.Ignore({trained_key, "finetuned"});
  rope.Support(!rope.Has("type") || rope.String("type") == type, "type",
               "rope_type says otherwise");
  // A user may switch scaling off by its type alone, and leave its settings in the file.
  if (type == "default" && (rope.Has("rope_type") || rope.Has("type"))) {
    rope.Ignore(
        {"factor", "beta_fast", "beta_slow", "mscale", "low_freq_factor", "high_freq_factor"});
  }
  rope.RefuseUnread();
  return result;
}

}  // namespace tandem::engine
