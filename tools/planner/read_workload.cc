#include <algorithm>
#include <map>

#include "base/token.h"
#include "tools/common/trace.h"
#include "tools/planner/inputs.h"

namespace tandem::planner {
namespace {

// Simulates a prefix cache that never evicts, as a tree of blocks.
class UnboundedPrefixCache {
 public:
  // Adds the prompt, and returns how many of its tokens were already cached. Hits are whole pages,
  // and the last token is always computed.
  int Add(const tools::TraceRequest& request) {
    size_t node = 0;
    int64_t known = 0;
    for (const int64_t id : request.hash_ids) {
      const auto [child, added] = children_.try_emplace({node, id}, children_.size() + 1);
      if (!added) known += tools::kTraceBlockTokens;
      node = child->second;
    }
    return static_cast<int>(std::min<int64_t>(known, request.input_length - 1)) / kPageTokens *
           kPageTokens;
  }

 private:
  std::map<std::pair<size_t, int64_t>, size_t> children_;
};

absl::StatusOr<Workload> ReadTraceWorkload(const Options& options, Notes& notes) {
  ASSIGN_OR_RETURN(const std::vector<tools::TraceRequest> trace, tools::ReadTrace(options.replay));
  UnboundedPrefixCache cache;
  std::vector<Request> requests;
  requests.reserve(trace.size());
  for (const tools::TraceRequest& request : trace) {
    const double input = request.input_length;
    requests.push_back(
        {input, options.cache_hit_ratio ? *options.cache_hit_ratio * input : cache.Add(request),
         std::max<double>(request.output_length, 1)});
  }
  Workload load = ObservedWorkload(requests);
  if (!options.cache_hit_ratio && load.cached > 0) {
    notes.emplace_back(
        "The trace's hits are those of a cache that forgets nothing; --cache-hit-ratio sets "
        "others.");
  }
  if (trace.back().time > 0) {
    load.rate = static_cast<double>(trace.size() - 1) / trace.back().time;
  } else if (!options.rate) {
    return InvalidArgument("{}: all its requests come at once; give --rate", options.replay);
  }
  return load;
}

}  // namespace

absl::StatusOr<Workload> ReadWorkload(const Options& options, Notes& notes) {
  Workload load =
      DescribedWorkload(options.input, options.output, options.cache_hit_ratio.value_or(0));
  if (!options.replay.empty()) {
    ASSIGN_OR_RETURN(load, ReadTraceWorkload(options, notes));
  }
  if (options.rate) load.rate = options.rate;
  if (!load.rate) notes.emplace_back("Without --rate, the rate is one that fills a unit.");
  return load;
}

}  // namespace tandem::planner
