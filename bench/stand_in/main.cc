// Plays a router's workers and clients on one thread, and prints what it measured as JSON. Times
// are in seconds.
//
//   router_load MODEL TEXT_FILE PID GRPC JOIN WORKERS CLIENTS PROMPT ANSWER STEP_US PROBES
//
// Each pool has WORKERS. First a probe client sends PROBES short prompts. Then the CLIENTS connect
// and get their first tokens. Then decode steps every STEP_US until the answers end, and the probe
// client goes on, if it has begun.
#include <algorithm>
#include <ctime>
#include <deque>
#include <random>

#include "base/files.h"
#include "bench/stand_in/peers.h"

namespace tandem::bench {
namespace {

constexpr int kShortPrompt = 32;
// The mean pauses between the probe client's requests.
constexpr std::chrono::milliseconds kIdlePause{10};
constexpr std::chrono::milliseconds kLoadedPause{30};

struct Config {
  int pid;
  Address grpc, join;
  int workers, clients, prompt, answer;
  std::chrono::microseconds step;
  int probes;
};

double Quantile(std::vector<double> samples, double share) {
  if (samples.empty()) return 0;
  const auto place = samples.begin() + static_cast<int>(share * samples.size());
  std::ranges::nth_element(samples, place);
  return *place;
}

double ReadClock(clockid_t clock) {
  timespec time{};
  TANDEM_CHECK(clock_gettime(clock, &time) == 0);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

class LoadRun {
 public:
  LoadRun(const Config& config, Script& script) : config_(config), script_(script) {
    TANDEM_CHECK(clock_getcpuclockid(config.pid, &router_clock_) == 0);
    for (const cluster::Pool pool : {cluster::POOL_DECODE, cluster::POOL_PREFILL}) {
      for (int i = 0; i < config.workers; ++i) {
        const Worker& worker = workers_.emplace_back(poller_, config.join, pool, i, script);
        while (!worker.welcomed()) PollOnce(/*stepping=*/false);
      }
    }
  }

  void Run() {
    Measurements alone, beside, load;
    step_due_ = Clock::now();
    while (alone.ended < config_.probes) {
      Probe(kIdlePause, alone);
      PollOnce(/*stepping=*/true);
    }

    const double idle = ReadClock(router_clock_);
    for (int seed = 0; seed < config_.clients; ++seed) {
      clients_.emplace_back(poller_, config_.grpc, seed, script_)
          .Ask(config_.prompt, config_.answer, load);
      PollOnce(/*stepping=*/false, /*wait=*/false);
    }
    while (load.begun < config_.clients) PollOnce(/*stepping=*/false);

    const double admitted = ReadClock(router_clock_);
    const double start = ReadClock(CLOCK_MONOTONIC);
    step_due_ = Clock::now();
    while (load.ended < config_.clients) {
      if (config_.probes > 0) Probe(kLoadedPause, beside);
      PollOnce(/*stepping=*/true);
    }
    const double seconds = ReadClock(CLOCK_MONOTONIC) - start;
    fmt::print(R"({{"admitting_cpu": {}, "streaming_cpu": {}, "streaming": {}, "messages": {})",
               admitted - idle, ReadClock(router_clock_) - admitted, seconds, load.delays.size());
    for (const auto& [name, samples] : {std::pair("delay", &load.delays),
                                        {"idle_first", &alone.first_tokens},
                                        {"loaded_first", &beside.first_tokens}}) {
      fmt::print(R"(, "{0}_p50": {1}, "{0}_p99": {2})", name, Quantile(*samples, 0.5),
                 Quantile(*samples, 0.99));
    }
    fmt::print("}}\n");
  }

 private:
  // The pauses are random, so that requests meet every part of a step.
  void Probe(Clock::duration pause, Measurements& seen) {
    if (!probe_client_.idle() || Clock::now() < probe_due_) return;
    probe_client_.Ask(kShortPrompt, 2, seen);
    probe_due_ = Clock::now() + Clock::duration(random_() % (2 * pause.count()));
  }

  // The decode workers take turns, evenly spread over a step's time.
  void PollOnce(bool stepping, bool wait = true) {
    const Clock::time_point now = Clock::now();
    for (Worker& worker : workers_) worker.Heartbeat(now);
    if (stepping && now >= step_due_) {
      workers_[steps_++ % config_.workers].Step();
      step_due_ += Clock::duration(config_.step) / config_.workers;
    }
    Clock::time_point deadline = wait ? now + kIdlePause : now;
    if (stepping) deadline = std::min(deadline, step_due_);
    if (probe_due_ > now) deadline = std::min(deadline, probe_due_);
    poller_.Poll(deadline);
  }

  const Config config_;
  Script& script_;
  clockid_t router_clock_{};
  Poller poller_;
  std::deque<Worker> workers_;
  std::deque<Client> clients_;
  Client probe_client_{poller_, config_.grpc, config_.clients, script_};
  Clock::time_point step_due_, probe_due_;
  int steps_ = 0;
  std::mt19937_64 random_;
};

}  // namespace
}  // namespace tandem::bench

int main(int argc, char** argv) {
  using tandem::Address;
  TANDEM_CHECK(argc == 12);
  const auto number = [&](int index) { return std::stoi(argv[index]); };
  const tandem::bench::Config config{.pid = number(3),
                                     .grpc = Address::Parse(argv[4]).value(),
                                     .join = Address::Parse(argv[5]).value(),
                                     .workers = number(6),
                                     .clients = number(7),
                                     .prompt = number(8),
                                     .answer = number(9),
                                     .step = std::chrono::microseconds(number(10)),
                                     .probes = number(11)};
  tandem::bench::Script script(tandem::text::Tokenizer::Load(argv[1]).value(),
                               tandem::ReadFile(argv[2]).value(), config.clients + 1);
  tandem::bench::LoadRun(config, script).Run();
}
