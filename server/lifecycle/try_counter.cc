#include "server/lifecycle/try_counter.h"

#include <algorithm>

namespace tandem::server {
namespace {

// Without a limit, a worker that keeps joining and leaving would hold a request for ever.
constexpr int kMaxLateSigns = 3;

}  // namespace

bool TryCounter::Count(const Failure& failure, Time now, std::optional<Time> router_resumed) {
  const std::optional<Time> last_event = std::max(last_fault_, router_resumed);
  const bool in_window = last_event && now < *last_event + kFaultWindow;
  const bool late_sign = !in_window && late_signs_ < kMaxLateSigns && IsExplained(failure);
  if (failure.lost) {
    blamed_.push_back(*failure.lost);
    lost_.push_back(*failure.lost);
  } else {
    blamed_.insert(blamed_.end(), failure.workers.begin(), failure.workers.end());
  }
  if (in_window) not_before_ = *last_event + kFaultWindow;
  if (late_sign) ++late_signs_;
  if (in_window || late_sign) return false;

  last_fault_ = now;
  late_signs_ = 0;
  if (failure.stage == Stage::kNoToken) ++failed_tries_;
  if (failure.stage != Stage::kDecodeTokens) ++tries_without_decode_;
  return true;
}

// A second report of a link between two workers that stay is not explained, so a link that never
// works does end the request.
bool TryCounter::IsExplained(const Failure& failure) const {
  if (failure.lost) return std::ranges::count(blamed_, *failure.lost) > 0;
  return std::ranges::find_first_of(failure.workers, lost_) != failure.workers.end();
}

std::optional<int> TryCounter::exhausted() const {
  if (failed_tries_ >= kMaxFailedTries) return failed_tries_;
  if (tries_without_decode_ >= kMaxTriesWithoutDecode) return tries_without_decode_;
  return std::nullopt;
}

}  // namespace tandem::server
