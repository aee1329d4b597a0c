#pragma once

#include <google/protobuf/message.h>

#include <cstdint>
#include <span>

#include "base/status.h"

namespace tandem::server {

// Decodes a client's message, unless it has more values than a JSON request may, or is nested more
// deeply than Protobuf reads. It counts first: two bytes on the wire can take over 100 in memory.
// Returns the number of values.
absl::StatusOr<size_t> DecodeWithinLimits(std::span<const uint8_t> bytes,
                                          google::protobuf::Message& message);

}  // namespace tandem::server
