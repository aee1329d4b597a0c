#include "tools/common/trace.h"
#include "tools/planner/inputs.h"

namespace tandem::planner {
namespace {

absl::StatusOr<GivenWorkload> ReadTraceWorkload(const Options& options, Notes& notes) {
  ASSIGN_OR_RETURN(const std::vector<tools::TraceRequest> trace, tools::ReadTrace(options.replay));
  GivenWorkload given{.trace = TraceLoad(trace, options.cache_hit_ratio)};
  if (options.cache_hit_ratio) {
    std::vector<Request> requests;
    requests.reserve(trace.size());
    for (const TimedRequest& request : given.trace) {
      requests.push_back(
          {1.0 * request.input, *options.cache_hit_ratio * request.input, 1.0 * request.output});
    }
    given.means = ObservedWorkload(requests);
  } else if (given.means = WorkloadOf(given.trace); given.means.cached > 0) {
    notes.emplace_back(
        "The workload's hits are those of a cache that never evicts. The pools are sized with the "
        "hits of the simulated caches; --cache-hit-ratio sets others.");
  }
  given.means.rate = RateOf(given.trace);
  if (!given.means.rate && !options.rate) {
    return InvalidArgument("{}: all its requests come at once; give --rate", options.replay);
  }
  return given;
}

}  // namespace

absl::StatusOr<GivenWorkload> ReadWorkload(const Options& options, Notes& notes) {
  GivenWorkload given{
      DescribedWorkload(options.input, options.output, options.cache_hit_ratio.value_or(0))};
  if (!options.replay.empty()) {
    ASSIGN_OR_RETURN(given, ReadTraceWorkload(options, notes));
  }
  if (options.rate) given.means.rate = options.rate;
  if (!given.means.rate) notes.emplace_back("Without --rate, the rate is one that fills a unit.");
  return given;
}

}  // namespace tandem::planner
