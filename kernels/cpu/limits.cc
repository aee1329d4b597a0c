#include "kernels/cpu/limits.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "base/stopwatch.h"
#include "kernels/cpu/packing.h"
#include "kernels/host/arena.h"
#include "kernels/host/machine.h"

namespace tandem::kernels::cpu {
namespace {

// Runs body(thread) on each thread, and returns the seconds that all took.
template <typename Body>
double OnThreads(int threads, Body body) {
  const Stopwatch watch;
  {
    std::vector<std::jthread> running;
    for (int thread = 1; thread < threads; ++thread) running.emplace_back(body, thread);
    body(0);
  }
  return watch.seconds();
}

// Loads from every cache line, in several streams side by side.
void ReadLines(std::span<const std::byte> memory, size_t streams, size_t fetch_ahead) {
  const size_t length = memory.size() / streams;
  for (size_t at = 0; at < length; at += 64) {
    for (size_t stream = 0; stream < streams; ++stream) {
      const std::byte* line = &memory[stream * length + at];
      __builtin_prefetch(line + fetch_ahead);
      [[maybe_unused]] const std::byte value = *static_cast<const volatile std::byte*>(line);
    }
  }
}

}  // namespace

absl::StatusOr<double> ReadBandwidth(int threads) {
  Arena arena;
  ASSIGN_OR_RETURN(const std::span<std::byte> memory,
                   arena.Allocate(std::min(uint64_t{1} << 30, AvailableMemory() / 2)));
  std::ranges::fill(memory, std::byte{1});
  const size_t share = memory.size() / threads;
  double best = 0;
  for (const size_t streams : {1, 2, 4, 8}) {
    for (const size_t fetch_ahead : {0, 1024, 4096}) {
      const double seconds = OnThreads(threads, [&](int thread) {
        ReadLines(memory.subspan(thread * share, share), streams, fetch_ahead);
      });
      best = std::max(best, static_cast<double>(memory.size()) / seconds);
    }
  }
  return best;
}

double MultiplyAddPeak(const Isa& isa, int threads, WeightFormat format,
                       Quantization quantization) {
  const auto run =
      isa.multiply_add_peak[static_cast<int>(ChoosePackedFormat(isa, format, quantization))];
  double best = 0;
  for (int attempt = 0; attempt < 3; ++attempt) {
    std::atomic<double> operations = 0;
    const double seconds =
        OnThreads(threads, [&](int /*thread*/) { operations += run(20'000'000); });
    best = std::max(best, operations / seconds);
  }
  return best;
}

}  // namespace tandem::kernels::cpu
