#include "worker/serve.h"

#include <unistd.h>

#include <string>

#include "kernels/device.h"
#include "kernels/host/machine.h"
#include "transport/kv/link.h"
#include "worker/device_id.h"
#include "worker/metrics_server.h"
#include "worker/prefix_cache.h"
#include "worker/router_set.h"
#include "worker/startup.h"
#include "worker/step_loop.h"
#include "worker/unit/membership.h"
#include "worker/watchdog.h"

namespace tandem::worker {
namespace {

// Refuses bad options before the model is loaded.
absl::Status CheckOptions(const WorkerOptions& options) {
  if (options.routers.empty()) return InvalidArgument("--router names no address");
  if (options.max_batch < 1) return InvalidArgument("--max-batch must be at least 1");
  if (options.chunk_tokens < 1) return InvalidArgument("--chunk-tokens must be at least 1");
  if (MaxDrafts(options) < 0 || MaxDrafts(options) > kMaxDrafts) {
    return InvalidArgument("--mtp must be auto or from 0 to {}", kMaxDrafts);
  }
  RETURN_IF_ERROR(CheckCache(options.cache));
  return transport::CheckLinks(options.link);
}

cluster::Hello MakeHello(const std::string& id, cluster::Pool pool, const ServiceContext& context,
                         const Address& metrics) {
  const engine::ModelInfo& model = context.engine.info();
  cluster::Hello hello;
  hello.set_protocol_version(cluster::PROTOCOL_VERSION);
  hello.set_worker_id(id);
  hello.set_pool(pool);
  hello.set_pid(getpid());
  hello.set_ranks(1);
  hello.set_rank(context.options.rank);
  hello.add_metrics(metrics.ToString());
  hello.set_weights_fingerprint(model.fingerprint);
  cluster::ModelIdentity& identity = *hello.mutable_model();
  identity.set_config(model.identity.config);
  identity.set_tokenizer(model.identity.tokenizer);
  identity.set_weights(model.identity.weights);
  identity.set_revision(model.identity.revision);
  hello.set_kv_format(context.engine.kv().layout().format());
  hello.set_vocab_size(model.vocab_size);
  hello.set_max_positions(model.max_positions);
  hello.set_kv_pages_per_rank(context.engine.kv().pool().total());
  hello.set_max_batch(context.options.max_batch);
  hello.set_device_hour_price(context.options.device_hour_price);
  hello.add_device_ids(DeviceId(context.engine.kv().staging()));
  hello.set_prefix_cache(PrefixCache(context).enabled());
  return hello;
}

// A rank's own settings, as they follow from its place in the unit and on its host.
WorkerOptions OptionsOfRank(WorkerOptions options, cluster::Pool pool, Membership* unit) {
  options.engine.unit.by_node = pool == cluster::POOL_PREFILL;
  options.engine.digest_weights = pool == cluster::POOL_PREFILL && options.cache.disk;
  options.link.rdma.spread = options.gpu.value_or(options.rank);
  if (unit == nullptr) return options;
  const cluster::Roster& roster = unit->roster();
  options.engine.unit.group = &unit->process_group();
  options.engine.unit.tracing = roster.tracing();
  if (!options.gpu) kernels::UseGpu(roster.local_rank());
  if (options.engine.threads == 0) {
    options.engine.threads = std::max(1, kernels::UsableCores() / roster.local_ranks());
  }
  return options;
}

// Nothing can be cleaned up behind a thread that is stuck, so the process just ends.
void AbandonStalledWorker(const WorkerOptions& options) {
  // The thread may be stuck in a write to stderr. The error then blocks too, and SIGALRM ends both.
  alarm(2);
  options.abandon(
      Unavailable("the step loop has made no progress for {:g} s",
                  std::chrono::duration<double>(options.timeouts.step_progress).count()));
}

// `unit` is null for a rank that is alone.
absl::Status ServeRank(const WorkerOptions& options, const ServiceSpec& spec, const std::string& id,
                       Metrics& metrics, MetricsServer& metrics_server, Membership* unit) {
  // The other ranks may be waiting for this one, so after an error it exits without cleaning up.
  const auto checked = [unit](absl::Status status) {
    if (unit != nullptr && !status.ok()) unit->Fail(status);
    return status;
  };
  const auto started = StartEngine(options, spec.max_step_tokens);
  RETURN_IF_ERROR(checked(started.status()));
  engine::Engine& engine = **started;
  metrics.SetCapacity(engine.kv().pool().total(), engine.info().weight_bytes);
  Inbox inbox;
  const ServiceContext context{options, engine, inbox, metrics};
  const auto service = spec.make(context);
  if (options.drain.stop_requested()) return absl::OkStatus();
  RETURN_IF_ERROR(checked(service.status()));

  const auto on_first_join = [&] {
    if (unit != nullptr) unit->BeginServing();
    metrics_server.MarkReady();
    if (options.on_ready) options.on_ready(id, metrics_server.address());
  };
  StepLoop loop(context, **service, on_first_join, options.engine.unit.group);
  std::function<void()> on_stall;
  if (unit == nullptr) on_stall = [&options] { AbandonStalledWorker(options); };
  Watchdog watchdog(inbox, {options.timeouts.step_progress, engine.info().asynchronous}, on_stall);
  RouterEvents events = loop.Events();
  if (unit != nullptr) events.pace = [&watchdog] { return watchdog.pace(); };
  const RouterSet routers(
      unit != nullptr ? std::vector{unit->leader()} : options.routers,
      unit != nullptr ? unit->dialer() : Dialer::ForRouters(options.credentials),
      MakeHello(id, spec.pool, context, metrics_server.address()), std::move(events),
      options.timeouts);
  const absl::Status end = loop.Run(options.drain);
  watchdog.Stop();
  RETURN_IF_ERROR(checked(end));
  if (unit != nullptr) unit->EndServing();
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckCache(const CacheOptions& cache) {
  if (cache.disk && !cache.enabled) return InvalidArgument("--disk-cache needs --prefix-cache on");
  if (cache.disk_size && !cache.disk)
    return InvalidArgument("--disk-cache-size needs --disk-cache");
  return absl::OkStatus();
}

absl::Status CheckUnit(const WorkerOptions& options, bool prefill) {
  if (options.rank >= options.ranks) {
    return InvalidArgument("--rank {} needs --ranks {} or more", options.rank, options.rank + 1);
  }
  if (options.ranks > 1 && !options.leader) {
    return InvalidArgument("--ranks {} needs --leader, the address of rank 0", options.ranks);
  }
  if (prefill && options.ranks % RanksPerNode(options) != 0) {
    return InvalidArgument("--ranks-per-node {} does not divide a unit of {} ranks",
                           RanksPerNode(options), options.ranks);
  }
  return absl::OkStatus();
}

absl::Status Serve(const WorkerOptions& options, const ServiceSpec& spec) {
  RETURN_IF_ERROR(CheckOptions(options));
  RETURN_IF_ERROR(CheckUnit(options, spec.pool == cluster::POOL_PREFILL));
  if (options.gpu) kernels::UseGpu(*options.gpu);
  const std::string pool = spec.pool == cluster::POOL_PREFILL ? "prefill" : "decode";
  Metrics metrics(pool);
  const auto metrics_server = MetricsServer::Start(options, metrics);
  RETURN_IF_ERROR(Annotate(metrics_server.status(), "--metrics"));

  std::unique_ptr<Membership> unit;
  if (options.ranks > 1) {
    // To join, a rank hashes its weights, which can take minutes.
    RETURN_IF_ERROR(CheckFits(OptionsOfRank(options, spec.pool, nullptr), spec.max_step_tokens));
    ASSIGN_OR_RETURN(unit, Membership::Join(options, pool));
  }
  return ServeRank(OptionsOfRank(options, spec.pool, unit.get()), spec,
                   unit ? unit->roster().unit_id() : NewWorkerId(pool), metrics, **metrics_server,
                   unit.get());
}

}  // namespace tandem::worker
