#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "server/lifecycle/types.h"

namespace tandem::server {

// A request fails after this many faults in a row that left it without a token.
inline constexpr int kMaxFailedTries = 3;
// It also fails after this many faults with no token but prefill's between them. Otherwise a
// request that breaks every link or decode worker would break one for each of its tokens.
inline constexpr int kMaxTriesWithoutDecode = 10;
// The first signs of one fault reach a router within this time, such as the ends of the streams of
// all workers on a machine that has died.
inline constexpr std::chrono::seconds kFaultWindow{1};

// Counts the faults that one request has met since decode's last token. One fault may end several
// attempts: a peer reports a broken link, the router evicts the worker behind it, and that worker
// thaws and joins again just before it exits. Only the first of those is a failed try.
class TryCounter {
 public:
  // How far the failed attempt had come.
  enum class Stage { kNoToken, kPrefillToken, kDecodeTokens };

  struct LostWorker {
    Incarnation incarnation;
    Time last_heard;
  };
  // Which worker has reported a failure, if one has.
  enum class Reporter { kNone, kPrefill, kDecode };

  struct Failure {
    Stage stage;
    // The attempt's workers, and the one whose stream has ended.
    std::span<const Incarnation> workers;
    std::optional<LostWorker> lost;
    Reporter reporter = Reporter::kNone;
  };

  // Returns whether the failure is a new fault, and counts it if so. `router_resumed` is when the
  // router last woke from a pause, after which the signs of one fault may come in any order.
  bool Count(const Failure& failure, Time now, std::optional<Time> router_resumed);
  void OnPrefillToken() { failed_tries_ = 0; }
  void OnDecodeToken() {
    if (last_fault_ || !blamed_.empty()) *this = {};
  }

  // The number of tries that has reached its limit, if one has.
  std::optional<int> exhausted() const;
  // The next attempt must wait until then, so that it is not given to another victim of the fault.
  Time not_before() const { return not_before_; }

 private:
  bool IsExplained(const Failure& failure) const;

  int failed_tries_ = 0;
  int tries_without_decode_ = 0;
  std::optional<Time> last_fault_;
  Time not_before_;
  // The failures since `last_fault_` that came after its window, and were put down to it.
  int late_signs_ = 0;
  // The workers that may have caused the faults so far, and those of them that were lost.
  std::vector<Incarnation> blamed_;
  std::vector<Incarnation> lost_;
  // Decode has reported a broken link, and prefill may still have to notice that.
  bool expects_prefills_report_ = false;
};

}  // namespace tandem::server
