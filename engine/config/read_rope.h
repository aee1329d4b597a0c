// RoPE settings, in the old spelling (rope_theta, rope_scaling) or the new (rope_parameters).
#pragma once

#include "engine/config/config_reader.h"
#include "engine/config/model_config.h"

namespace tandem::engine {

// Positions up to here are exact in a float.
inline constexpr int kMaxPositions = 1 << 24;

struct ScaledRope {
  RopeConfig rope;
  // With YaRN, MLA multiplies its softmax scale by this.
  double mla_softmax_factor = 1;
  // `max_positions`, or more where YaRN stretches the context beyond it.
  int max_positions = 0;
};

// `rotary_dim` channels of each head are rotated. Errors are left in the reader.
ScaledRope ReadRope(const ConfigReader& model, int rotary_dim, int max_positions);

}  // namespace tandem::engine
