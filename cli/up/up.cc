#include <csignal>
#include <future>

#include "cli/commands/commands.h"
#include "cli/commands/conversation.h"
#include "cli/system/hub.h"
#include "cli/system/output.h"
#include "cli/up/launch.h"
#include "cli/up/supervisor.h"
#include "kernels/device.h"

namespace tandem::cli {
namespace {

// Returns example commands, which never show a secret.
std::string HowToCall(const RouterAddresses& addresses, const access::Options& access) {
  const bool tls = !access.tls_cert.empty();
  const bool has_secret = !access.api_keys.empty() || !access.cluster_tokens.empty();
  return fmt::format(
      R"(
tandem is serving; Ctrl-C stops it. From another terminal{needs}, try:

  {program} chat --server {grpc}
  {program} status --server {grpc}
  curl {url}/v1/chat/completions -H 'Content-Type: application/json'{key} \
    -d '{{"messages":[{{"role":"user","content":"Hi"}}]}}'
  grpcurl{plaintext}{key} -d '{{"messages":[{{"role":"user","content":"Hi"}}]}}' \
    {grpc} tandem.v1.ChatService/CreateChatCompletion

OpenAI clients take the base URL {url}/v1

)",
      fmt::arg("needs", tls || has_secret ? ", with the credentials of docs/access.md" : ""),
      fmt::arg("program", OwnPath().string()),
      fmt::arg("grpc", ConnectableAddress(addresses.grpc).ToString()),
      fmt::arg("url",
               (tls ? "https://" : "http://") + ConnectableAddress(addresses.http).ToString()),
      fmt::arg("plaintext", tls ? "" : " -plaintext"),
      fmt::arg("key", access.api_keys.empty() ? "" : " -H 'Authorization: Bearer YOUR_KEY'"));
}

absl::Status AddUnit(const Settings& settings, const std::filesystem::path& folder, UnitId unit,
                     const Address& join, Supervisor& supervisor) {
  const engine::EngineOptions& engine = settings.worker.engine;
  const int gpus = kernels::WantsGpu(engine.device, engine.isa) ? kernels::CountGpus() : 0;
  Supervisor::Group& group = supervisor.AddGroup();
  ASSIGN_OR_RETURN(group.port, transport::HoldTcpPort({"127.0.0.1", 0}));
  ASSIGN_OR_RETURN(unit.leader, transport::LocalAddress(group.port));
  for (int rank = 0; rank < unit.ranks(settings); ++rank) {
    const std::string part = unit.ranks(settings) > 1 ? fmt::format("rank {} of ", rank) : "";
    group.children.emplace_back(fmt::format("{}a {} worker", part, unit.pool()),
                                RankLaunch(settings, folder, unit, rank, join, gpus),
                                settings.timeouts);
  }
  return absl::OkStatus();
}

// Returns when the router and every worker have printed their ready lines.
absl::StatusOr<RouterAddresses> BringUp(const Settings& settings,
                                        const std::filesystem::path& folder, Child& router,
                                        Supervisor& supervisor) {
  const auto ready = [&] { return supervisor.AllHaveBeenReady(); };
  RETURN_IF_ERROR(supervisor.RunUntil(ready));
  ASSIGN_OR_RETURN(RouterAddresses addresses, ParseReadyLine(*router.ready_line()));
  // A restarted router must keep its addresses, even if they were first chosen with port 0.
  router.AddArguments({"--grpc=" + addresses.grpc.ToString(), "--http=" + addresses.http.ToString(),
                       "--join=" + addresses.join.ToString()});
  for (const bool decode : {false, true}) {
    for (int i = 0; i < (decode ? settings.decode_units : settings.prefill_units); ++i) {
      RETURN_IF_ERROR(AddUnit(settings, folder, {decode, i}, addresses.join, supervisor));
    }
  }
  RETURN_IF_ERROR(supervisor.RunUntil(ready));
  return addresses;
}

absl::Status AnswerOnce(const Settings& settings, const Address& server, Supervisor& supervisor) {
  tools::ClientOptions client = settings.client();
  client.router = server;
  ChatOptions chat = settings.chat;
  // A single answer is usually a first try or a check, so it should be the model's best one.
  chat.temperature = chat.temperature.value_or(0);
  std::stop_source cancel;
  std::future<absl::Status> answer = std::async(std::launch::async, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(Conversation conversation, Conversation::Open(client, chat));
    return conversation.Ask(*settings.chat.question, cancel.get_token());
  });
  absl::Status status = supervisor.RunUntil(
      [&] { return answer.wait_for(std::chrono::seconds(0)) == std::future_status::ready; });
  cancel.request_stop();
  status.Update(answer.get());
  return status;
}

// Returns Cancelled once it has been told to stop.
absl::Status ServeUntilStopped(const Settings& settings, const RouterAddresses& addresses,
                               Child& router, Supervisor& supervisor) {
  RETURN_IF_ERROR(Print(*router.ready_line() + "\n"));
  PrintToStderr(HowToCall(addresses, settings.access));
  absl::Status status = supervisor.RunUntil([] { return false; });
  if (supervisor.signal() == SIGTERM) {
    // The workers keep running until the router has finished its open requests.
    router.Stop(kDrainSignal);
    const absl::Status drained = supervisor.RunUntil([&] { return !router.running(); });
    // Prefill workers may still have pages to write to the disk cache.
    if (drained.ok() && settings.worker.cache.disk)
      supervisor.StopAll(kDrainSignal, absl::Seconds(30));
    status.Update(drained);
  }
  return status;
}

}  // namespace

absl::Status RunUp(const Settings& settings) {
  RETURN_IF_ERROR(CheckUnits(settings));
  // Check the credentials before a download that may take hours.
  server::RouterOptions router_options = settings.router;
  ASSIGN_OR_RETURN(router_options.credentials, access::Credentials::Load(settings.access));
  RETURN_IF_ERROR(server::CheckAccess(router_options));
  const bool has_workers = settings.prefill_units + settings.decode_units > 0;
  ASSIGN_OR_RETURN(
      const std::filesystem::path folder,
      FindModel(settings.model,
                has_workers ? FilesFor(settings.worker.engine) : ModelFiles::kWithoutWeights,
                settings.revision));
  ASSIGN_OR_RETURN(StopSignals signals, StopSignals::Catch());
  Supervisor supervisor(std::move(signals));
  Child& router = supervisor.AddGroup().children.emplace_back(
      "the router", RouterLaunch(settings, folder), settings.timeouts);
  const absl::StatusOr<RouterAddresses> addresses = BringUp(settings, folder, router, supervisor);
  if (settings.chat.question) {
    RETURN_IF_ERROR(addresses.status());
    return AnswerOnce(settings, ConnectableAddress(addresses->grpc), supervisor);
  }
  const absl::Status status = addresses.ok()
                                  ? ServeUntilStopped(settings, *addresses, router, supervisor)
                                  : addresses.status();
  // Being stopped is a server's normal end.
  return absl::IsCancelled(status) ? absl::OkStatus() : status;
}

}  // namespace tandem::cli
