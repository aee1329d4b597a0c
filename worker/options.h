#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "access/credentials.h"
#include "base/address.h"
#include "base/timeouts.h"
#include "engine/engine.h"
#include "transport/kv/link.h"

namespace tandem::worker {

inline constexpr int kMaxDrafts = 8;

inline constexpr uint64_t kDefaultDiskCacheSize = uint64_t{16} << 30;

struct CacheOptions {
  // Whether prompts with a common prefix share pages.
  bool enabled = true;
  // Only prefill reads these. The size is in bytes.
  std::optional<std::filesystem::path> disk;
  std::optional<uint64_t> disk_size;
};

struct WorkerOptions {
  // The service sets `max_step_tokens`, `max_sequences`, `mtp`, `digest_weights`, and the unit's
  // `group` and `by_node`.
  engine::EngineOptions engine{.share_weights = true};
  // The routers' join addresses. A name stands for each of its addresses.
  std::vector<Address> routers{{"127.0.0.1", 50052}};
  access::Credentials credentials;
  Timeouts timeouts;
  // The most sequences in a decode step. It is also the number of state slots in either pool.
  int max_batch = 64;
  // The most tokens in a prefill step.
  int chunk_tokens = 512;
  // Draft tokens for each sequence in a decode step, from 0 to kMaxDrafts. Unset is "auto": one,
  // if the model has an MTP layer and for as long as that pays.
  std::optional<int> mtp;
  CacheOptions cache;
  transport::LinkOptions link;
  // Where decode listens for KV. Unset: the local address that reaches the first router.
  std::optional<Address> link_address;
  Address metrics{"127.0.0.1", 0};
  // In dollars.
  double device_hour_price = 0;

  // This process is one of `ranks`, which meet at the address of rank 0.
  int ranks = 1;
  int rank = 0;
  std::optional<Address> leader;
  // The GPU's index, modulo the number of GPUs. Unset: the rank's local index on its host.
  std::optional<int> gpu;

  // Called from any thread when the unit has broken up or the step loop is stuck. It must end the
  // process.
  std::function<void(const absl::Status& cause)> abandon;
  // Called once, when the first router has let the worker in.
  std::function<void(const std::string& id, const Address& metrics)> on_ready;
  // A stop request makes the worker drain.
  std::stop_token drain;
};

// The most tokens that are drafted for a sequence at a time, if the model has a drafter.
inline int MaxDrafts(const WorkerOptions& options) { return options.mtp.value_or(1); }

inline int RanksPerNode(const WorkerOptions& options) {
  const int given = options.engine.unit.ranks_per_node;
  return given == 0 ? options.ranks : std::min(given, options.ranks);
}

// Checks that the cache's flags are consistent.
absl::Status CheckCache(const CacheOptions& cache);
// Checks that the unit's flags are consistent.
absl::Status CheckUnit(const WorkerOptions& options, bool prefill);

}  // namespace tandem::worker
