#pragma once

namespace tandem::planner {

// One simulated rank's part of its unit's heartbeat.
struct RankReport {
  int used_pages = 0;
  int running = 0;
  int waiting = 0;
  // Only from prefill, by scheduler::PromptWork.
  double work_done = 0;
  double work_left = 0;
};

}  // namespace tandem::planner
