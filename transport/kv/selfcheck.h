#pragma once

#include "transport/kv/link.h"

namespace tandem::transport {

// Sends seeded KV to this process over one link, such as "tcp", and compares what arrives.
absl::Status SelfCheckLink(const LinkOptions& options);

}  // namespace tandem::transport
