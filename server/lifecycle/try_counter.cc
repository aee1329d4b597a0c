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
    blamed_.push_back(failure.lost->incarnation);
    lost_.push_back(failure.lost->incarnation);
  } else {
    blamed_.insert(blamed_.end(), failure.workers.begin(), failure.workers.end());
  }
  if (failure.reporter != Reporter::kNone) {
    expects_prefills_report_ = failure.reporter == Reporter::kDecode;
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

// Each end of a link may report its break once. Any further report is not explained while both
// workers stay, so a link that never works does end the request.
bool TryCounter::IsExplained(const Failure& failure) const {
  const auto is_blamed = [&](Incarnation worker) {
    return std::ranges::count(blamed_, worker) > 0;
  };
  // A worker that has been silent since before the last fault was gone when it got this attempt.
  if (failure.lost)
    return is_blamed(failure.lost->incarnation) || failure.lost->last_heard < last_fault_;
  if (failure.reporter == Reporter::kPrefill && expects_prefills_report_ &&
      std::ranges::all_of(failure.workers, is_blamed)) {
    return true;
  }
  return std::ranges::find_first_of(failure.workers, lost_) != failure.workers.end();
}

std::optional<int> TryCounter::exhausted() const {
  if (failed_tries_ >= kMaxFailedTries) return failed_tries_;
  if (tries_without_decode_ >= kMaxTriesWithoutDecode) return tries_without_decode_;
  return std::nullopt;
}

}  // namespace tandem::server
