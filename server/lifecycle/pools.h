#pragma once

#include <array>

#include "tandem/cluster/worker.pb.h"

namespace tandem::server {

inline constexpr std::array kPools = {cluster::POOL_PREFILL, cluster::POOL_DECODE};

// The pool's index in kPools.
constexpr int IndexOf(cluster::Pool pool) { return pool == cluster::POOL_PREFILL ? 0 : 1; }

constexpr const char* PoolName(cluster::Pool pool) {
  return pool == cluster::POOL_PREFILL ? "prefill" : "decode";
}

}  // namespace tandem::server
