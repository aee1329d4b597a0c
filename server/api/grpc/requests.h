// Reads tandem.v1's request messages into the typed request.
#pragma once

#include <cstdint>
#include <span>

#include "server/api/request.h"

namespace tandem::server {

// `bytes` is a serialized ChatCompletionRequest, or else a CompletionRequest. Neither function sets
// `stream`, since the method decides that. As in proto JSON, a string that is empty and has no
// `optional` counts as left out.
absl::Status ReadChatProto(std::span<const uint8_t> bytes, GenerateRequest& request);
absl::Status ReadCompletionProto(std::span<const uint8_t> bytes, GenerateRequest& request);

}  // namespace tandem::server
