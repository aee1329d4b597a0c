// Which requests may read the entries that were written with no owner.
//
// An entry holds no tokens, so it cannot be given a new key. A migration instead records whose the
// entries are and which checkpoint made them, and that owner's requests then look under the old
// keys too. Nothing is rewritten or removed. docs/caching.md describes the record.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/status.h"
#include "engine/engine.h"

namespace tandem::prefill {

// Gives the checkpoint's unowned entries in the disk cache `folder` to `owner`, which is empty for
// the requests to a router without API keys. Returns the record's path. It may be repeated, but
// returns FailedPrecondition if the entries have been given to another owner or checkpoint.
absl::StatusOr<std::filesystem::path> RecordMigration(const std::filesystem::path& folder,
                                                      const engine::CheckpointNames& checkpoint,
                                                      const std::string& owner);

// What a worker may do with its checkpoint's unowned entries.
struct UnownedEntries {
  // Reads the record. If it cannot, that is logged, and nobody gets the entries.
  static UnownedEntries Find(const std::filesystem::path& folder,
                             const engine::CheckpointNames& checkpoint);

  // Whether requests without an owner read them, and add to them. That is so until a migration, if
  // their keys cover all the weights.
  bool in_use = false;
  // The owner whose requests read them after a migration. Its new entries get keys of its own.
  std::optional<std::string> heir;
};

}  // namespace tandem::prefill
