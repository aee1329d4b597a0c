// The shape of one all-to-all. GPU kernels include this too.
#pragma once

#include "kernels/dispatch_format.h"

namespace tandem::ep {

// The buffers of an all-to-all among evenly spaced ranks, the own one included. Buffer i of `send`
// goes to RankOf(i), and buffer i of `recv`, which has the same shape, comes from there. Only the
// filled parts travel.
struct AllToAllBuffers {
  kernels::PeerBuffers send;
  kernels::PeerBuffers recv;
  int first_rank = 0;
  int rank_step = 1;

  constexpr int RankOf(int peer) const { return first_rank + peer * rank_step; }
  constexpr int PeerOf(int rank) const { return (rank - first_rank) / rank_step; }
};

}  // namespace tandem::ep
