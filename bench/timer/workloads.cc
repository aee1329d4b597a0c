#include "bench/timer/workloads.h"

#include <algorithm>

#include "base/stopwatch.h"

namespace tandem::bench {
namespace {

engine::SampleRequest Greedy(int position) {
  return {.position = position, .params = {.temperature = 0}};
}

}  // namespace

std::vector<Token> Workloads::RandomTokens(int count) {
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(random_() % engine_.info().vocab_size);
  return tokens;
}

absl::Status Workloads::Step(const engine::StepInput& input) {
  ASSIGN_OR_RETURN(const auto ranks, ep::AllGather(group_, engine_.Describe(input)));
  engine::StepMetadata unit;
  for (const engine::StepMetadata& rank : ranks) unit.Merge(rank);
  ASSIGN_OR_RETURN(const auto step, engine_.Launch(input, unit));
  return step->Wait().status();
}

absl::Status Workloads::Draft(std::span<const engine::DraftRequest> requests) {
  ASSIGN_OR_RETURN(const auto proposal, engine_.drafter()->Propose(requests));
  return proposal->Wait().status();
}

absl::StatusOr<double> Workloads::Prefill(int tokens) {
  ASSIGN_OR_RETURN(const engine::PageLease lease, engine_.kv().pool().Reserve(tokens));
  const std::vector<Token> prompt = RandomTokens(tokens);
  const engine::SampleRequest request = Greedy(tokens);
  const int chunk = engine::EngineOptions().max_step_tokens;
  const Stopwatch watch;
  for (int start = 0; start < tokens; start += chunk) {
    const int end = std::min(tokens, start + chunk);
    const engine::SequenceInput step{std::span(prompt).subspan(start, end - start),
                                     start,
                                     tokens,
                                     lease.pages(),
                                     {&request, end == tokens ? 1U : 0U}};
    RETURN_IF_ERROR(Step({{&step, 1}}));
  }
  return watch.seconds();
}

absl::Status Workloads::FillContext(std::span<const engine::PageId> pages) {
  const std::vector<Token> prompt = RandomTokens(kPageTokens + 1);
  const engine::SequenceInput step{std::span(prompt).first(kPageTokens), 0, kPageTokens, pages};
  RETURN_IF_ERROR(Step({{&step, 1}}));
  if (engine_.drafter() != nullptr) {
    const engine::DraftRequest draft{0, prompt, pages};
    RETURN_IF_ERROR(Draft({&draft, 1}));
  }
  const engine::KvCache& kv = engine_.kv();
  for (int group = 0; group < kv.layout().size(); ++group) {
    for (const engine::PageId page : pages.subspan(1)) {
      std::ranges::copy(kv.Page(group, pages[0]), kv.Page(group, page).begin());
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<double> Workloads::Decode(const Decoding& work) {
  const int pages_each = PagesFor(work.depth + work.steps + work.tokens);
  ASSIGN_OR_RETURN(const engine::PageLease lease,
                   engine_.kv().pool().Reserve(work.batch * pages_each * kPageTokens));
  RETURN_IF_ERROR(FillContext(lease.pages()));
  double seconds = 0;
  for (int start = work.depth; start < work.depth + work.steps; ++start) {
    const std::vector<Token> tokens = RandomTokens(work.batch * work.tokens);
    std::vector<engine::SampleRequest> requests(work.tokens);
    for (int i = 0; i < work.tokens; ++i) requests[i] = Greedy(start + i + 1);
    std::vector<engine::SequenceInput> steps;
    const std::vector<Token> history =
        work.draft ? RandomTokens(start + work.tokens + 1) : std::vector<Token>();
    std::vector<engine::DraftRequest> drafts;
    for (size_t i = 0; std::cmp_less(i, work.batch); ++i) {
      const auto own = std::span(tokens).subspan(i * work.tokens, work.tokens);
      const auto pages = lease.pages().subspan(i * pages_each, pages_each);
      steps.push_back({own, start, work.depth, pages, requests});
      drafts.push_back({static_cast<int>(i), history, pages, 1, Greedy(0)});
    }
    Stopwatch watch;
    RETURN_IF_ERROR(Step({steps, work.draft ? 1 : 0}));
    if (work.draft) {
      watch = {};
      RETURN_IF_ERROR(Draft(drafts));
    }
    seconds += watch.seconds();
  }
  return seconds / work.steps;
}

}  // namespace tandem::bench
