// The checked settings of one command, merged from flags, variables and the config file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "access/credentials.h"
#include "base/timeouts.h"
#include "server/router.h"
#include "tools/common/client_options.h"
#include "tools/loadgen/options.h"
#include "tools/planner/options.h"
#include "worker/options.h"

namespace tandem::cli {

struct Flag;

// A value that a user gave for a flag.
struct FlagValue {
  const Flag* flag = nullptr;
  std::string text;
  // Where the value came from, for error messages: "--threads", "TANDEM_THREADS" or "a.toml:3:
  // threads".
  std::string origin;
};

struct ChatOptions {
  // Without a question, `chat` holds a conversation.
  std::optional<std::string> question;
  std::optional<std::string> system;
  std::optional<int> max_tokens;
  std::optional<float> temperature;
  std::optional<int64_t> seed;
};

// Who gets a disk cache's unowned entries. With neither, it is the one key of --api-key.
struct MigrationOptions {
  // As access::OwnerOfName returns it.
  std::optional<std::string> owner;
  bool no_owner = false;
};

struct Settings {
  tools::ClientOptions client() const { return {server, access, timeouts.connect}; }

  // A folder or a Hugging Face name. The commands resolve it, and put the folder into `router` and
  // `worker`.
  std::string model = "HuggingFaceTB/SmolLM2-135M-Instruct";
  // A branch, tag or commit of a Hugging Face name. If it is empty, that is the main branch.
  std::string revision;
  std::string log_level = "info";
  server::RouterOptions router;
  worker::WorkerOptions worker;
  // The commands load these credentials into `router` and `worker`.
  access::Options access;
  // The clients use this copy. `router` and `worker` each have their own.
  Timeouts timeouts;
  int prefill_units = 1;
  int decode_units = 1;
  int prefill_ranks = 1;
  int decode_ranks = 1;
  // The router that clients call.
  Address server = server::RouterOptions().grpc;
  ChatOptions chat;
  MigrationOptions migration;
  loadgen::Options bench;
  planner::Options plan;
  bool json = false;
  // One value for each flag that was set. `up` passes these on to its children.
  std::vector<FlagValue> given;
};

}  // namespace tandem::cli
