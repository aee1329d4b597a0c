#include "cli/commands/commands.h"

#include "cli/flags/bench_flags.h"
#include "cli/flags/plan_flags.h"

namespace tandem::cli {

std::span<const Command> AllCommands() {
  constexpr Scopes kRouterCommand = kGeneral | kTimeouts | kModel | kRouter;
  constexpr Scopes kAnyWorker = kGeneral | kTimeouts | kModel | kDevice | kWorker;
  constexpr Scopes kAnyClient = kGeneral | kTimeouts | kClient;
  static constexpr Command kCommands[] = {
      {"up", "Run a router and its workers on this machine",
       kRouterCommand | kAnyWorker | kSupervisor | kAnswer, RunUp},
      {"router", "Serve gRPC and HTTP, and route requests to workers", kRouterCommand, RunRouter},
      {"prefill", "Run a prefill worker, which computes prompts' KV", kAnyWorker | kMembership,
       RunPrefill},
      {"decode", "Run a decode worker, which generates tokens", kAnyWorker | kMembership,
       RunDecode},
      {"chat", "Stream one answer, or hold a conversation", kAnyClient | kAnswer, RunChat,
       /*takes_question=*/true},
      {"status", "Show the workers, and each pool's throughput and cost", kAnyClient | kReport,
       RunStatus},
      {"selfcheck", "Check this machine's kernels and KV links", kGeneral | kDevice, RunSelfCheck},
      {"identify", "Print the digests of a model, and remember them", kGeneral | kModel,
       RunIdentify},
      {"migrate-cache", "Give a disk cache's unowned entries an owner and a checkpoint",
       kGeneral | kModel | kMigration, RunMigrateCache, /*takes_question=*/false,
       CheckMigrationFlags},
      {"bench", "Send a load, and report throughput, latency and cost",
       kAnyClient | kReport | kBench | kLoad, RunBench, /*takes_question=*/false, CheckBenchFlags},
      {"plan", "Size the pools for a model, hardware and workload",
       kGeneral | kReport | kPlan | kLayout | kAssumption | kPrices, RunPlan,
       /*takes_question=*/false, CheckPlanFlags},
      {"rehearse", "Run a trace through a deployment on simulated time",
       kGeneral | kReport | kRehearsal | kAssumption, RunRehearse, /*takes_question=*/false,
       CheckRehearsalFlags},
  };
  return kCommands;
}

}  // namespace tandem::cli
