#pragma once

#include <string>

#include "engine/engine.h"

namespace tandem::bench {

// The share of a KV transfer that prefill does not hide: the time from the end of a prompt's
// prefill until its KV has arrived, divided by the time of the same transfer alone. Each cache
// group is sent as soon as a step has written it, as in a prefill worker.
absl::StatusOr<double> TransferLeft(engine::Engine& engine, const std::string& link, int tokens);

}  // namespace tandem::bench
