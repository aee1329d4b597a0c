#include "cli/up/launch.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <map>

#include "cli/flags/flags.h"

namespace tandem::cli {
namespace {

using FlagTexts = std::map<std::string_view, std::string>;

// `flags` override the values that the user gave.
ProcessOptions Launch(std::string_view command, const Settings& settings, Scopes scopes,
                      FlagTexts flags) {
  for (const FlagValue& value : settings.given) {
    if ((value.flag->scopes & scopes) != 0) flags.emplace(value.flag->name, value.text);
  }
  flags.emplace("log-level", settings.log_level);
  ProcessOptions options{.arguments = {OwnPath(), std::string(command)}};
  for (const Flag& flag : AllFlags()) options.environment[EnvironmentName(flag)] = std::nullopt;
  for (const auto& [name, text] : flags) {
    // Secrets go into the environment, because every user of the machine can read a command line.
    if (const Flag& flag = *FindFlag(name); flag.value == kSecretValue) {
      options.environment[EnvironmentName(flag)] = text;
    } else {
      options.arguments.push_back(fmt::format("--{}={}", name, text));
    }
  }
  return options;
}

// If the port goes past 65535, the child refuses it.
std::string WithPortOffset(const Address& address, int offset) {
  std::string text = address.ToString();
  if (address.port == 0) return text;
  return fmt::format("{}:{}", text.substr(0, text.rfind(':')), address.port + offset);
}

}  // namespace

absl::StatusOr<RouterAddresses> ParseReadyLine(std::string_view line) {
  std::map<std::string, std::string> fields;
  for (const absl::string_view field : absl::StrSplit(ToAbsl(line), ' ')) {
    fields.insert(absl::StrSplit(field, '='));
  }
  RouterAddresses addresses;
  ASSIGN_OR_RETURN(addresses.grpc, Address::Parse(fields["grpc"]));
  ASSIGN_OR_RETURN(addresses.http, Address::Parse(fields["http"]));
  ASSIGN_OR_RETURN(addresses.join, Address::Parse(fields["join"]));
  return addresses;
}

Address ConnectableAddress(Address listener) {
  if (listener.host == "0.0.0.0") listener.host = "127.0.0.1";
  if (listener.host == "::") listener.host = "::1";
  return listener;
}

ProcessOptions RouterLaunch(const Settings& settings, const std::filesystem::path& folder) {
  const std::string& name = settings.router.served_name;
  ProcessOptions options =
      Launch("router", settings, kRouter | kTimeouts,
             {{"model", folder}, {"served-name", name.empty() ? settings.model : name}});
  // The user's own flags come later on the command line, so they win over those inserted here.
  std::vector<std::string> pools;
  if (settings.prefill_units > 0) pools.emplace_back("prefill");
  if (settings.decode_units > 0) pools.emplace_back("decode");
  if (!pools.empty()) {
    options.arguments.insert(options.arguments.begin() + 2,
                             fmt::format("--health-pools={}", fmt::join(pools, ",")));
  }
  if (settings.chat.question) {
    // --ask uses free ports, since a running server may hold the default ones.
    options.arguments.insert(options.arguments.begin() + 2,
                             {"--grpc=127.0.0.1:0", "--http=127.0.0.1:0", "--join=127.0.0.1:0"});
  }
  return options;
}

absl::Status CheckUnits(const Settings& settings) {
  worker::WorkerOptions options = settings.worker;
  if (options.ranks != 1 || options.rank != 0 || options.leader) {
    return InvalidArgument(
        "up chooses --ranks, --rank and --leader itself; give --prefill-ranks and --decode-ranks");
  }
  RETURN_IF_ERROR(worker::CheckCache(options.cache));
  options.leader.emplace();
  options.ranks = settings.prefill_ranks;
  return worker::CheckUnit(options, /*prefill=*/true);
}

ProcessOptions RankLaunch(const Settings& settings, const std::filesystem::path& folder,
                          const UnitId& unit, int rank, const Address& join, int gpus) {
  const worker::WorkerOptions& worker = settings.worker;
  const int in_prefill = settings.prefill_units * settings.prefill_ranks;
  const int in_all = in_prefill + settings.decode_units * settings.decode_ranks;
  const int in_pool = unit.index * unit.ranks(settings) + rank;
  const int number = (unit.decode ? in_prefill : 0) + in_pool;
  FlagTexts flags = {{"model", folder},
                     {"router", ConnectableAddress(join).ToString()},
                     {"metrics", WithPortOffset(worker.metrics, number)}};
  if (unit.ranks(settings) > 1) {
    flags["ranks"] = std::to_string(unit.ranks(settings));
    flags["rank"] = std::to_string(rank);
    flags["leader"] = unit.leader.ToString();
  }
  const int devices = worker.gpu ? 1 : std::max(gpus, 1);
  if (!worker.gpu) flags["gpu"] = std::to_string(number % devices);
  if (worker.engine.device_share == 1) {
    const int sharing = (in_all - number % devices + devices - 1) / devices;
    flags["device-share"] = fmt::format("{}", std::max(1.0 / sharing, 0.001));
  }
  if (unit.decode && worker.link_address) {
    flags["link-address"] = WithPortOffset(*worker.link_address, in_pool);
  }
  if (std::filesystem::path file = worker.engine.unit.trace_file; !file.empty()) {
    flags["trace"] = file.replace_filename(fmt::format(
        "{}-{}{}{}", file.stem().string(), unit.pool(), unit.index, file.extension().string()));
  }
  return Launch(unit.pool(), settings, kDevice | kWorker | kTimeouts, std::move(flags));
}

}  // namespace tandem::cli
