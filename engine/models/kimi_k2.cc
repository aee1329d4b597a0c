// Kimi-K2 is DeepSeek-V3 with other sizes and no MTP layer.
#include "engine/models/deepseek.h"

namespace tandem::engine::kimi_k2 {

ModelConfig ReadConfig(const ConfigReader& json) {
  return deepseek_v3::ReadV3Config(json, /*default_mtp_layers=*/0);
}

}  // namespace tandem::engine::kimi_k2
