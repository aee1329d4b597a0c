#include "tools/loadgen/run.h"

#include <algorithm>

#include "tools/loadgen/progress.h"

namespace tandem::loadgen {
namespace {

// Waits have a resolution of 1 ms, so the last millisecond before a send is spent busy-polling.
constexpr double kWaitSlack = 0.001;
// The longest time, in seconds, for which an interruption may go unnoticed.
constexpr double kMaxWait = 0.05;

// A request whose body was built ahead of its send time.
struct PreparedRequest {
  // Seconds after the first request.
  double time;
  Usage requested;
  std::string body;
};

class RequestPreparer {
 public:
  RequestPreparer(const RequestSource& source, const BodyBuilder& build, const Schedule& schedule)
      : source_(source), build_(build), schedule_(schedule) {}

  std::optional<PreparedRequest> Next() {
    if (taken_++ == schedule_.requests) return std::nullopt;
    const std::optional<PlannedRequest> request = source_();
    if (!request) return std::nullopt;
    if (taken_ == 1) first_time_ = request->time;
    return PreparedRequest{request->time - first_time_,
                           {request->input_tokens, request->output_tokens},
                           build_(*request)};
  }

 private:
  const RequestSource& source_;
  const BodyBuilder& build_;
  const Schedule& schedule_;
  int64_t taken_ = 0;
  double first_time_ = 0;
};

}  // namespace

Run SendLoad(Client& client, const RequestSource& source, const BodyBuilder& build,
             const Schedule& schedule) {
  const LoadLevel& level = schedule.level;
  RequestPreparer preparer(source, build, schedule);
  std::optional<PreparedRequest> next = preparer.Next();
  Progress progress(schedule.name, schedule.seconds ? std::nullopt : schedule.requests, client);
  Run run{.level = level, .start = Now()};
  double next_check = run.start;
  while (next || client.counts().open > 0) {
    const double now = Now();
    if (now >= next_check) {
      next_check = now + kMaxWait;
      progress.Update();
      run.interrupted = client.interrupted();
      if (run.interrupted) break;
    }
    // In an open loop a request keeps its planned time, however late it is sent.
    const double planned = next && level.open_loop() ? run.start + next->time : now;
    const bool room = !level.concurrency || client.counts().open < *level.concurrency;
    if (next && schedule.seconds && !run.outcomes.empty() &&
        (level.open_loop() ? next->time : now - run.start) >= *schedule.seconds) {
      next.reset();
    } else if (!next || !room) {
      client.Poll(kMaxWait);
    } else if (planned > now) {
      client.Poll(std::clamp(planned - now - kWaitSlack, 0.0, kMaxWait));
    } else {
      client.Send(std::move(next->body), run.outcomes.emplace_back(Outcome{
                                             .requested = next->requested, .planned = planned}));
      // Polling starts the request, and keeps the open streams' timestamps accurate during a burst.
      client.Poll(0);
      next = preparer.Next();
    }
  }
  run.end = Now();
  if (run.interrupted) client.CancelAll();
  return run;
}

}  // namespace tandem::loadgen
