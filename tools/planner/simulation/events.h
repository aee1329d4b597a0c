// The clock of a discrete-event simulation.
#pragma once

#include <functional>
#include <map>

namespace tandem::planner {

// Times are in seconds from the start. Events of the same time run in the order of their posting.
class EventQueue {
 public:
  double now() const { return now_; }
  // `time` must not lie in the past.
  void At(double time, std::function<void()> event) { events_.emplace(time, std::move(event)); }

  // Advances to the next event and runs it. Returns false if there is none.
  bool RunNext() {
    if (events_.empty()) return false;
    const auto next = events_.extract(events_.begin());
    now_ = next.key();
    next.mapped()();
    return true;
  }

 private:
  double now_ = 0;
  std::multimap<double, std::function<void()>> events_;
};

}  // namespace tandem::planner
