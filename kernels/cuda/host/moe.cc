#include "kernels/cuda/host/moe.h"

#include "kernels/cuda/args/dispatch.h"
#include "kernels/cuda/args/moe.h"

namespace tandem::kernels::cuda {

void CudaMoe::SelectExperts(TensorView router_logits, const float* correction_bias,
                            const RoutingConfig& config, const TopK& topk) {
  const Grid grid{.x = Bucket(router_logits.rows),
                  .shared_bytes = 8 * config.num_experts + 4 * config.num_groups};
  stream_.Launch(kSelectExperts, grid,
                 {stream_.CountOf(router_logits.rows), ViewOf(router_logits), correction_bias,
                  config, ViewOf(topk.topk_ids), ViewOf(topk.topk_weights)});
}

void CudaMoe::SortByExpert(TensorView in, const TopK& topk, const ExpertBatch& sorted) {
  const int experts = static_cast<int>(sorted.offsets.size()) - 1;
  stream_.Launch(kCountingSort, {.shared_bytes = 8 * experts},
                 {stream_.CountOf(in.rows), ViewOf(topk.topk_ids), experts,
                  ViewOf(topk.output_rows), sorted.offsets.data()});
  stream_.LaunchPerRow(kScatter, in.rows, ViewOf(in), ViewOf(topk.output_rows),
                       ViewOf(sorted.tokens));
}

void CudaMoe::RunExperts(std::span<const Mlp> experts, const ExpertBatch& sorted) {
  linear_.RunExperts(experts, sorted);
}

void CudaMoe::AddExpertOutputs(const ExpertOutputs& outputs, const TopK& topk, TensorView out) {
  stream_.Launch(kCombine, {.x = Bucket(out.rows), .shared_bytes = 12 * topk.topk_ids.cols},
                 {stream_.CountOf(out.rows), ViewOf(outputs.rows), outputs.summed, outputs.round,
                  ViewOf(topk.topk_ids), ViewOf(topk.topk_weights), ViewOf(topk.output_rows),
                  topk.experts_per_group, ViewOf(out)});
}

Grid CudaMoe::GridFor(int peers) const {
  return {CeilDiv(2 * stream_.gpu().properties().multiprocessors, peers), peers};
}

void CudaMoe::PackTokens(const DispatchFormat& format, TensorView in, const TopK& topk,
                         const ExpertMap& map, const PeerBuffers& packed, uint32_t* node_counts) {
  stream_.LaunchPerRow(kPackTokens, in.rows, format, ViewOf(in), ViewOf(topk.topk_ids),
                       ViewOf(topk.topk_weights), map, packed, node_counts);
}

void CudaMoe::TakeRound(const DispatchFormat& format, const RoundLimits& limits, bool first_round,
                        const PeerBuffers& packed) {
  stream_.Launch(kTakeRound, {.shared_bytes = TakeRoundSharedBytes(limits.ranks)},
                 {format, limits, first_round, packed});
}

void CudaMoe::ForwardTokens(const DispatchFormat& format, const PeerBuffers& from,
                            const int32_t* peer_of_rank, const PeerBuffers& send, uint32_t* sent) {
  const Grid grid = GridFor(from.peers);
  stream_.Launch(kClearBuffers, {}, {send, from});
  stream_.Launch(kForwardTokens, grid, {grid.x, format, from, peer_of_rank, send, sent});
}

void CudaMoe::UnpackTokens(const DispatchFormat& format, const PeerBuffers& recv,
                           const ExpertBatch& sorted, TokenSource* sources, uint32_t* received,
                           int32_t* more) {
  int32_t* offsets = sorted.offsets.data();
  stream_.Launch(kCountTokens, {.shared_bytes = 4 * format.experts_per_rank},
                 {format, recv, offsets, received, more});
  const Grid grid = GridFor(recv.peers);
  stream_.Launch(kUnpackTokens, grid,
                 {grid.x, format, recv, offsets, ViewOf(sorted.tokens), sources});
}

void CudaMoe::PackOutputs(const DispatchFormat& format, const ExpertBatch& sorted,
                          const TokenSource* sources, const PeerBuffers& send) {
  const Grid grid = GridFor(1);
  const Count rows = sorted.offsets.data() + format.experts_per_rank;
  stream_.Launch(kClearBuffers, {}, {send});
  stream_.Launch(kPackOutputs, grid, {grid.x, rows, ViewOf(sorted.tokens), sources, send});
}

void CudaMoe::IndexOutputs(const PeerBuffers& recv, int32_t* table) {
  const Grid grid = GridFor(recv.peers);
  stream_.Launch(kIndexOutputs, grid, {grid.x, recv, table});
}

void CudaMoe::SumGroups(const DispatchFormat& format, const PeerBuffers& forwarded,
                        Bf16TensorView outputs, const int32_t* table, const PeerBuffers& send) {
  const Grid grid = GridFor(forwarded.peers);
  stream_.Launch(kClearBuffers, {}, {send});
  stream_.Launch(kSumGroups, grid, {grid.x, format, forwarded, ViewOf(outputs), table, send});
}

}  // namespace tandem::kernels::cuda
