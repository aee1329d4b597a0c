#include "engine/unit/expert_fetcher.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/stopwatch.h"

namespace tandem::engine {
namespace {

using scheduler::ReadSource;

// A peer that is silent for this long costs only that read, so this is no timeout for users to set.
constexpr std::chrono::seconds kPeerTimeout{30};

std::string_view HostOf(const transport::GateAddress& gate) {
  return std::string_view(gate.address).substr(0, gate.address.rfind(':'));
}

}  // namespace

ExpertFetcher::ExpertFetcher(const UnitOptions& options, const WeightLoader& loader, Reopen reopen)
    : device_(loader.device()),
      quantization_(loader.plan().quantization),
      rank_(options.group->rank()),
      uses_checkpoint_(options.rebalance_source != "peer"),
      reopen_(std::move(reopen)),
      peers_(options.group->size()) {}

absl::StatusOr<std::unique_ptr<ExpertFetcher>> ExpertFetcher::Open(const UnitOptions& options,
                                                                   const WeightLoader& loader,
                                                                   Reopen reopen, FindExpert find) {
  std::unique_ptr<ExpertFetcher> fetcher(new ExpertFetcher(options, loader, std::move(reopen)));
  if (options.rebalance_source == "checkpoint") return fetcher;
  StagingAllocator* const staging = loader.device().memory().staging();
  ASSIGN_OR_RETURN(fetcher->copier_, ep::WeightCopier::Open(staging, kPeerTimeout));
  ASSIGN_OR_RETURN(ep::WeightCopier sender, ep::WeightCopier::Open(staging, kPeerTimeout));
  // A key has the layer in its upper half, and the expert in its lower half.
  const auto find_pieces = [self = fetcher.get(), find = std::move(find)](uint64_t key) {
    const auto expert = find(static_cast<int>(key >> 32), static_cast<int>(key));
    return expert ? self->PiecesOf(*expert) : ep::WeightPieces();
  };
  auto server = ep::WeightServer::Listen(options.group->host(), std::move(sender), find_pieces);
  RETURN_IF_ERROR(Annotate(server.status(), "the port for experts"));
  fetcher->server_ = *std::move(server);
  return fetcher;
}

absl::Status ExpertFetcher::MeetPeers(ep::ProcessGroup& group) {
  // A rank says "ARITHMETIC\nADDRESS\nSECRET", or nothing if it has no port.
  const std::string arithmetic = device_.info().arithmetic + '\n';
  const std::string own =
      server_ ? arithmetic + server_->address().address + '\n' + server_->address().secret : "";
  ASSIGN_OR_RETURN(const std::vector<std::string> all, group.AllGatherParts(own));
  for (size_t rank = 0; rank < all.size() && server_; ++rank) {
    if (!all[rank].starts_with(arithmetic)) continue;
    const std::string gate = all[rank].substr(arithmetic.size());
    const size_t end = gate.find('\n');
    peers_[rank] = {gate.substr(0, end), gate.substr(end + 1)};
  }
  return absl::OkStatus();
}

ep::WeightPieces ExpertFetcher::PiecesOf(const kernels::Mlp& expert) const {
  ep::WeightPieces pieces;
  const auto add = [&](const void* data, size_t bytes) {
    pieces.emplace_back(static_cast<std::byte*>(const_cast<void*>(data)), bytes);
  };
  for (const auto member : kMlpMatrices) {
    const kernels::Matrix& matrix = expert.*member;
    add(matrix.data, device_.linear().DataBytes(matrix));
    if (!InfoOf(matrix.format).has_scale_tensor()) continue;
    add(matrix.scales, kernels::HostMatrix{matrix.format, matrix.rows, matrix.cols}.scale_bytes());
  }
  return pieces;
}

std::optional<int> ExpertFetcher::ChoosePeer(const std::vector<int>& holders) const {
  std::vector<int> usable;
  std::vector<int> on_this_host;
  for (const int holder : holders) {
    if (!peers_[holder]) continue;
    usable.push_back(holder);
    if (HostOf(*peers_[holder]) == HostOf(server_->address())) on_this_host.push_back(holder);
  }
  if (usable.empty()) return std::nullopt;
  // Ranks that want the same expert ask different holders.
  const std::vector<int>& nearest = on_this_host.empty() ? usable : on_this_host;
  return nearest[rank_ % nearest.size()];
}

absl::Status ExpertFetcher::Fetch(const Request& request, const kernels::Mlp& target,
                                  const std::stop_token& stop, ExpertReport& report) {
  const std::optional<int> peer = ChoosePeer(request.holders);
  if (!peer && !uses_checkpoint_) {
    return FailedPrecondition(
        "--rebalance-source is peer, but each rank that holds {} has another --isa, or "
        "--rebalance-source checkpoint",
        request.layer->source.Describe(request.expert));
  }
  const size_t bytes = ep::TotalBytes(PiecesOf(target));
  const auto read = [&](ReadSource source) {
    if (stop.stop_requested()) return absl::CancelledError("the rank is ending");
    const bool from_peer = source == ReadSource::kPeer;
    const absl::StatusOr<double> seconds = from_peer ? ReadFromPeer(*peer, request, target, stop)
                                                     : ReadFromCheckpoint(request, target);
    chooser_.Record(source, seconds.ok() ? static_cast<double>(bytes) / *seconds : 0);
    if (seconds.ok()) (from_peer ? report.from_peers : report.from_checkpoint) += {bytes, *seconds};
    return seconds.status();
  };
  if (!peer || !uses_checkpoint_) return read(peer ? ReadSource::kPeer : ReadSource::kCheckpoint);

  const ReadSource first = chooser_.Next();
  const bool was_failing = chooser_.failing(first);
  const absl::Status status = read(first);
  if (status.ok()) return absl::OkStatus();
  if (const absl::Status other = read(OtherThan(first)); !other.ok()) {
    return Unavailable("{}; {}", Message(status), Message(other));
  }
  if (!was_failing) {
    spdlog::warn("will read experts from {}: {}",
                 first == ReadSource::kPeer ? "the checkpoint" : "other ranks", Message(status));
  }
  return absl::OkStatus();
}

absl::StatusOr<double> ExpertFetcher::ReadFromPeer(int peer, const Request& request,
                                                   const kernels::Mlp& target,
                                                   const std::stop_token& stop) {
  const Stopwatch stopwatch;
  const uint64_t key = static_cast<uint64_t>(request.layer->index) << 32 | request.expert;
  RETURN_IF_ERROR(Annotate(copier_->Fetch(*peers_[peer], key, PiecesOf(target), stop),
                           fmt::format("cannot get {} from rank {}",
                                       request.layer->source.Describe(request.expert), peer)));
  return stopwatch.seconds();
}

absl::StatusOr<double> ExpertFetcher::ReadFromCheckpoint(const Request& request,
                                                         const kernels::Mlp& target) {
  const bool was_open = checkpoint_ != nullptr;
  if (!was_open) {
    ASSIGN_OR_RETURN(checkpoint_, reopen_());
  }
  const Stopwatch stopwatch;
  const absl::Status status =
      ReloadExpert(*checkpoint_, device_, quantization_, request.layer->source, request.expert,
                   request.checksum, target);
  if (status.ok()) return stopwatch.seconds();
  checkpoint_.reset();
  // The files may have been replaced by equal ones since they were opened.
  return was_open ? ReadFromCheckpoint(request, target) : status;
}

}  // namespace tandem::engine
