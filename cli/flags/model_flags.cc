#include "cli/flags/model_flags.h"

#include "cli/flags/setter.h"
#include "cli/flags/values.h"

namespace tandem::cli {

std::vector<Flag> ModelFlags(const Settings& defaults) {
  return {
      {"model", kModel, "MODEL",
       fmt::format("Checkpoint folder or Hugging Face name ({})", defaults.model),
       TANDEM_SET(model, ParsePath(text))},
      {"prefix-cache", kWorker, "on|off", "Reuse the KV of shared prompt prefixes (on)",
       TANDEM_SET(worker.cache.enabled, ParseBoolean(text))},
      {"disk-cache", kWorker, "DIR", "Also keep the prefix cache in DIR, across restarts (none)",
       TANDEM_SET(worker.cache.disk, ParsePath(text))},
      {"disk-cache-size", kWorker, "SIZE",
       fmt::format("Disk cache limit for all workers together ({}GiB)",
                   worker::kDefaultDiskCacheSize >> 30),
       TANDEM_SET(worker.cache.disk_size, ParseSize(text))},
  };
}

}  // namespace tandem::cli
