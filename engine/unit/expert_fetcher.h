// Brings the experts that a rebalance gives to this rank, from another rank's memory or from the
// checkpoint, and lends this rank's experts to the others.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "engine/layers/weight_loader.h"
#include "engine/unit/options.h"
#include "scheduler/source_chooser.h"
#include "transport/ep/weight_server.h"

namespace tandem::engine {

// A peer sends an expert as its device has packed it. One from the checkpoint must have the
// checksum that it had when the unit loaded it, so files that have changed never reach an answer.
// One thread at a time may call it, and that need not be the device's.
class ExpertFetcher {
 public:
  // Opens the checkpoint again. That happens when it is first needed, and after a read has failed.
  using Reopen = std::function<absl::StatusOr<std::unique_ptr<Weights>>()>;
  // Returns an expert of an MoE layer if this rank holds it. It is called on another thread.
  using FindExpert = std::function<std::optional<kernels::Mlp>(int layer, int expert)>;

  struct Request {
    const LayerExperts* layer;
    int expert;
    uint64_t checksum;
    // The ranks that hold it. None may give it up before Fetch has returned.
    std::vector<int> holders;
  };

  // `options.group` must be set. Unless the source is "checkpoint", it opens a port.
  static absl::StatusOr<std::unique_ptr<ExpertFetcher>> Open(const UnitOptions& options,
                                                             const WeightLoader& loader,
                                                             Reopen reopen, FindExpert find);

  // All ranks call this together, before their first Fetch.
  absl::Status MeetPeers(ep::ProcessGroup& group);

  // Overwrites `target`, which no step may be using, and adds what it read to `report`. If one
  // source fails, it tries the other. After an error, `target` must not be used.
  absl::Status Fetch(const Request& request, const kernels::Mlp& target,
                     const std::stop_token& stop, ExpertReport& report);

 private:
  ExpertFetcher(const UnitOptions& options, const WeightLoader& loader, Reopen reopen);

  ep::WeightPieces PiecesOf(const kernels::Mlp& expert) const;
  // Returns nothing if none of them can send its experts to this rank.
  std::optional<int> ChoosePeer(const std::vector<int>& holders) const;
  // These two return the seconds that the read took.
  absl::StatusOr<double> ReadFromPeer(int peer, const Request& request, const kernels::Mlp& target,
                                      const std::stop_token& stop);
  absl::StatusOr<double> ReadFromCheckpoint(const Request& request, const kernels::Mlp& target);

  kernels::Device& device_;
  const kernels::Quantization quantization_;
  const int rank_;
  const bool uses_checkpoint_;
  const Reopen reopen_;
  std::unique_ptr<Weights> checkpoint_;
  scheduler::SourceChooser chooser_;
  // [ranks]. It is unset for a rank that has no port, or that packs weights differently.
  std::vector<std::optional<transport::GateAddress>> peers_;
  // These two are unset if the only source is the checkpoint.
  std::optional<ep::WeightCopier> copier_;
  std::unique_ptr<ep::WeightServer> server_;
};

}  // namespace tandem::engine
