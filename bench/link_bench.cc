// How fast each link moves a prompt's KV within this machine, beside a plain copy of the same
// pages.
#include <benchmark/benchmark.h>
#include <spdlog/spdlog.h>

#include <cstring>
#include <future>
#include <numeric>
#include <vector>

#include "base/token.h"
#include "transport/kv/receiver.h"
#include "transport/kv/sender.h"

namespace tandem::transport {
namespace {

// DeepSeek-V3 with FP8 KV.
constexpr int kV3Layers = 61;
constexpr size_t kV3RowBytes = 656;
constexpr size_t kV3PageBytes = kV3RowBytes * kPageTokens;

struct PromptKv {
  explicit PromptKv(const benchmark::State& state)
      : pages(PagesFor(static_cast<int>(state.range(0)))),
        bytes(pages.size() * kV3Layers * kV3PageBytes, std::byte{1}) {
    std::iota(pages.begin(), pages.end(), 0);
  }

  KvMemory memory() {
    return {CacheLayout(std::vector(kV3Layers, CacheGroup{.row_bytes = kV3RowBytes})), bytes,
            static_cast<int>(pages.size()), /*state_slots=*/0};
  }

  std::vector<int> pages;
  std::vector<std::byte> bytes;
};

// Measures from the reservation until the sender knows that everything has arrived.
void MoveKv(benchmark::State& state, const char* link) {
  spdlog::set_level(spdlog::level::warn);
  PromptKv source(state);
  PromptKv sink(state);
  const auto receiver =
      KvReceiver::Start(sink.memory(), OpenLinks({link}, sink.memory(), Side::kReceiver).value(),
                        {})
          .value();
  KvSender sender(source.memory(), OpenLinks({link}, source.memory(), Side::kSender).value());
  for ([[maybe_unused]] auto iteration : state) {
    const auto sent = std::make_shared<std::promise<absl::Status>>();
    const auto reservation = receiver->Expect({sink.pages}, 0, [](const auto& /*arrival*/) {});
    const auto transfer = sender.Open(reservation->target(), {source.pages}, /*with_drafter=*/false,
                                      [sent](const auto& status) { sent->set_value(status); });
    for (int layer = 0; layer < kV3Layers; ++layer) {
      transfer->Ready(layer, static_cast<int>(source.pages.size()));
    }
    if (const absl::Status status = sent->get_future().get(); !status.ok()) {
      return state.SkipWithError(status.ToString().c_str());
    }
  }
  state.SetBytesProcessed(state.iterations() * std::ssize(source.bytes));
}

void CopyKv(benchmark::State& state) {
  const PromptKv source(state);
  PromptKv sink(state);
  for ([[maybe_unused]] auto iteration : state) {
    for (size_t offset = 0; offset < source.bytes.size(); offset += kV3PageBytes) {
      std::memcpy(&sink.bytes[offset], &source.bytes[offset], kV3PageBytes);
    }
    benchmark::ClobberMemory();
  }
  state.SetBytesProcessed(state.iterations() * std::ssize(source.bytes));
}

void PromptLengths(benchmark::internal::Benchmark* bench) {
  bench->ArgName("tokens")->Arg(64)->Arg(4096)->UseRealTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK(CopyKv)->Apply(PromptLengths);
BENCHMARK_CAPTURE(MoveKv, shm, "shm")->Apply(PromptLengths);
BENCHMARK_CAPTURE(MoveKv, tcp, "tcp")->Apply(PromptLengths);

}  // namespace
}  // namespace tandem::transport

BENCHMARK_MAIN();
