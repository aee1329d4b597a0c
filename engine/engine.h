// A model on one device: its weights, its KV and its step.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>

#include "base/model_identity.h"
#include "base/status.h"
#include "engine/drafter.h"
#include "engine/kv_cache.h"
#include "engine/step.h"
#include "engine/unit/options.h"

namespace tandem::engine {

struct EngineOptions {
  // A checkpoint folder.
  std::filesystem::path model;
  std::string device = "auto";
  std::string isa = "auto";
  // 0: one for each physical core that the process may use.
  int threads = 0;
  // "fp8", "bf16", or "auto" for the model's default.
  std::string kv_dtype = "auto";
  // "stored", or "int8" to round the matrices while they are loaded.
  std::string weights = "stored";
  // Keeps one copy of the weights with the other engines on this machine that do so too.
  bool share_weights = false;
  // In bytes. Unset: sized from the model's context and the memory that is free.
  std::optional<uint64_t> kv_memory;
  // The part of a GPU's memory that the default for `kv_memory` counts on.
  double device_share = 1;
  // The most tokens in one step, over all of its sequences.
  int max_step_tokens = 512;
  // Makes weights up from config.json instead of reading them.
  bool random_weights = false;
  // The most sequences that hold a state slot at once, for a model with cache groups of that kind.
  int max_sequences = 64;
  // Loads the model's MTP layer as the drafter, if it has one.
  bool mtp = false;
  // Reads the weights for ModelInfo::checkpoint and `format1_kv_origin`, which a disk cache needs.
  bool digest_weights = false;
  // Called during Load with the share of the weights that is loaded, from 0 to 1.
  std::function<void(double)> progress;
  UnitOptions unit;
};

// What the ranks of a unit must have in common, as far as it follows from the model and the
// machine.
struct Identity {
  // It covers config.json, every byte of the weights, and --weights.
  std::string fingerprint;
  std::string kv_format;
  bool on_gpu = false;
};

// How a disk cache names a checkpoint. docs/caching.md defines both names.
struct CheckpointNames {
  // It covers config.json and every byte of the weights.
  std::string exact;
  // The name in the keys of entries that have no owner.
  std::string format1;
  // False if the routed experts exceed 32 GiB, so that other checkpoints may have the same name.
  bool format1_covers_all_weights = false;
};

struct ModelInfo {
  std::string architecture;
  // Such as "cpu avx512, 2 threads".
  std::string device;
  int vocab_size = 0;
  int max_positions = 0;
  uint64_t weight_bytes = 0;
  // What it has allocated at its start beside the weights and the KV cache.
  uint64_t buffer_bytes = 0;
  // For scheduling its unit's prefill steps. It is equal on all ranks, and has no free pages.
  scheduler::PrefillUnit prefill;
  ModelIdentity identity;
  // Equal for two engines that read the configuration alike and have the same --weights, with or
  // without MTP. It covers only samples of the weights.
  std::string fingerprint;
  // The model and the arithmetic that make its KV, such as "5c0f…-9b21 cpu avx2". Engines with the
  // same origin and layout give a prompt the same pages.
  std::string kv_origin;
  // Only with `digest_weights`: the checkpoint's names, and the origin under its format 1 name.
  CheckpointNames checkpoint;
  std::string format1_kv_origin;
  // Whether Launch returns while the device still works, as on a GPU. On a CPU the launching thread
  // is one of those that compute, so the step is over by then.
  bool asynchronous = false;
  // If a rank of the unit has more tokens in a step, Launch waits for the device in each MoE layer,
  // to learn whether the dispatch needs another round.
  int max_tokens_without_waits = std::numeric_limits<int>::max();
  // Its part in expert parallelism, for a log. May be empty.
  std::string unit;
};

// Not thread-safe: one step loop owns it. The ranks of a unit make the same calls of Load, Launch
// and Drafter::Propose, and an error on one of them ends the use of all.
class Engine {
 public:
  // The error names the file, tensor, setting or flag that is at fault.
  static absl::StatusOr<std::unique_ptr<Engine>> Load(const EngineOptions& options);

  // Refuses a rank of a unit of `ranks` that cannot fit its device, as Load does. It reads no
  // weights, and does not open a GPU, of which it therefore counts all memory as free.
  static absl::Status CheckFits(const EngineOptions& options, int ranks);

  // Like Load, it hashes the weights unless their digests are known, which can take minutes.
  static absl::StatusOr<Identity> Identify(const EngineOptions& options);

  virtual ~Engine() = default;

  virtual const ModelInfo& info() const = 0;
  virtual KvCache& kv() = 0;
  // Null if none was loaded.
  virtual Drafter* drafter() = 0;
  virtual ExpertReport TakeExpertReport() = 0;

  // This rank's share of the metadata of a step.
  virtual StepMetadata Describe(const StepInput& input) = 0;

  // Gives the sequences to the device as one batch. `unit` is the merger of what Describe has just
  // returned on each rank. Nothing that `input` refers to is read after the call, but the pages
  // must stay leased until the handle has been waited for. The next step may be launched before
  // that. The handle gives one result for each sample request, in order.
  //
  // On a CPU, a sequence's results do not depend on what else is in the step, nor on how its tokens
  // were split into steps. Returns InvalidArgument, having done nothing, for a token outside the
  // vocabulary, too few pages or too many tokens.
  virtual absl::StatusOr<std::unique_ptr<StepHandle>> Launch(const StepInput& input,
                                                             const StepMetadata& unit) = 0;
};

}  // namespace tandem::engine
