#include "cli/flags/model_flags.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "access/api_keys.h"
#include "cli/flags/setter.h"
#include "cli/flags/values.h"

namespace tandem::cli {
namespace {

// The hub's client makes a revision part of a path and of a URL.
absl::StatusOr<std::string> ParseRevision(std::string_view text) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("._-+/").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(text, allowed) && !text.starts_with('/') &&
      text.find("..") == std::string_view::npos) {
    return std::string(text);
  }
  return InvalidArgument("'{}' is not a branch, a tag or a commit", text);
}

}  // namespace

std::vector<Flag> ModelFlags(const Settings& defaults) {
  return {
      {"model", kModel, "MODEL",
       fmt::format("Checkpoint folder or Hugging Face name ({})", defaults.model),
       TANDEM_SET(model, ParsePath(text))},
      {"revision", kModel | kPlan | kRehearsal, "REVISION",
       "Branch, tag or commit of a Hugging Face name (main)",
       TANDEM_SET(revision, ParseRevision(text))},
      {"prefix-cache", kWorker, "on|off", "Reuse the KV of shared prompt prefixes (on)",
       TANDEM_SET(worker.cache.enabled, ParseBoolean(text))},
      {"disk-cache", kWorker | kMigration, "DIR",
       "Also keep the prefix cache in DIR, across restarts (none)",
       TANDEM_SET(worker.cache.disk, ParsePath(text))},
      {"disk-cache-size", kWorker, "SIZE",
       fmt::format("Disk cache limit for all workers together (the last one given, or {}GiB)",
                   worker::kDefaultDiskCacheSize >> 30),
       TANDEM_SET(worker.cache.disk_size, ParseSize(text))},
      {"owner", kMigration, "NAME", "Give the entries to the API keys of this name",
       TANDEM_SET(migration.owner, access::OwnerOfName(text))},
      {"no-owner", kMigration, "", "Keep the entries for routers that have no API keys",
       TANDEM_SET(migration.no_owner, ParseBoolean(text))},
  };
}

}  // namespace tandem::cli
