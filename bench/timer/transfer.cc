#include "bench/timer/transfer.h"

#include <algorithm>
#include <future>
#include <numeric>

#include "base/stopwatch.h"
#include "transport/kv/receiver.h"
#include "transport/kv/sender.h"
#include "worker/kv_link.h"

namespace tandem::bench {

absl::StatusOr<double> TransferLeft(engine::Engine& engine, const std::string& link, int tokens) {
  using transport::Side;
  const KvMemory& source = engine.kv().memory();
  const CacheLayout& layout = source.layout();
  const int pages = PagesFor(tokens);
  transport::SequenceBlocks sink_blocks{.pages = std::vector<int>(pages), .state_slot = 0};
  std::iota(sink_blocks.pages.begin(), sink_blocks.pages.end(), 0);
  std::vector<std::byte> bytes(layout.MemoryBytes(pages, /*state_slots=*/1));
  const KvMemory sink(layout, bytes, pages, /*state_slots=*/1);
  ASSIGN_OR_RETURN(transport::Links links, OpenLinks({link}, sink, Side::kReceiver));
  ASSIGN_OR_RETURN(const auto receiver, transport::KvReceiver::Start(sink, links, {}));
  ASSIGN_OR_RETURN(links, OpenLinks({link}, source, Side::kSender));
  transport::KvSender sender(source, links);
  ASSIGN_OR_RETURN(const engine::PageLease lease, engine.kv().pool().Reserve(tokens));

  const auto prefill = [&](transport::Transfer& transfer) -> absl::Status {
    const int chunk = engine::EngineOptions().max_step_tokens;
    const std::vector<Token> prompt(tokens, 1);
    const engine::SampleRequest sample{.position = tokens};
    for (int start = 0; start < tokens; start += chunk) {
      const int end = std::min(start + chunk, tokens);
      const engine::SequenceInput sequence{.tokens = std::span(prompt).subspan(start, end - start),
                                           .start = start,
                                           .prompt_length = tokens,
                                           .block_table = lease.pages(),
                                           .samples = {&sample, end == tokens ? 1U : 0U},
                                           .state_slot = lease.state_slot()};
      const int final_pages = end == tokens ? pages : end / kPageTokens;
      const engine::StepInput input{
          .sequences = {&sequence, 1},
          .on_cache_written = [&](int group) { transfer.Ready(group, final_pages); }};
      ASSIGN_OR_RETURN(const auto step, engine.Launch(input, engine.Describe(input)));
      RETURN_IF_ERROR(step->Wait().status());
    }
    return absl::OkStatus();
  };
  // Measures from when all blocks are ready until the receiver has them.
  const auto seconds = [&](bool with_prefill) -> absl::StatusOr<double> {
    const auto arrival = std::make_shared<std::promise<absl::Status>>();
    const auto reservation = receiver->Expect(
        sink_blocks, 0, [arrival](const auto& outcome) { arrival->set_value(outcome.status()); });
    const auto transfer = sender.Open(reservation->target(), worker::TransferBlocks(lease, tokens),
                                      /*with_drafter=*/true, [](const auto&) {});
    if (with_prefill) RETURN_IF_ERROR(prefill(*transfer));
    const Stopwatch watch;
    for (int group = 0; group < layout.size(); ++group) transfer->Ready(group, pages);
    RETURN_IF_ERROR(arrival->get_future().get());
    return watch.seconds();
  };
  ASSIGN_OR_RETURN(const double left, seconds(true));
  ASSIGN_OR_RETURN(const double whole, seconds(false));
  return left / whole;
}

}  // namespace tandem::bench
