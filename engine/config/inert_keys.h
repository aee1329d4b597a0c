#pragma once

#include <string_view>

namespace tandem::engine {

// Whether this key of config.json is known to leave the logits of every family as they are. Such
// keys are about training, special tokens, default sampling or the tool that wrote the file.
bool IsInertKey(std::string_view key);

}  // namespace tandem::engine
