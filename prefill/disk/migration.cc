#include "prefill/disk/migration.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/random.h"
#include "prefill/disk/entry.h"
#include "transport/socket.h"

namespace tandem::prefill {
namespace {

namespace fs = std::filesystem;

struct MigrationRecord {
  // engine::CheckpointNames::exact.
  std::string checkpoint;
  std::string owner;
};

fs::path MigrationPath(const fs::path& folder, const engine::CheckpointNames& checkpoint) {
  return FormatRoot(folder) / (checkpoint.format1 + ".migration");
}

// Returns nothing only if it is certain that there is no record.
absl::StatusOr<std::optional<MigrationRecord>> ReadMigration(const fs::path& path) {
  if (std::error_code error; fs::symlink_status(path, error).type() == fs::file_type::not_found) {
    return std::nullopt;
  }
  ASSIGN_OR_RETURN(nlohmann::json record, ReadJsonObject(path));
  if (!record["checkpoint"].is_string() || !record["owner"].is_string()) {
    return DataLoss("{} names no checkpoint and owner", path.string());
  }
  return MigrationRecord{record["checkpoint"], record["owner"]};
}

absl::Status WriteMigration(const fs::path& path, const MigrationRecord& record) {
  const std::string text =
      nlohmann::json{{"checkpoint", record.checkpoint}, {"owner", record.owner}}.dump(2) + "\n";
  const std::string temporary = fmt::format("{}.{:016x}", path.string(), RandomBits());
  const transport::Descriptor file(
      open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  // The workers may run as another user. The folder's own mode keeps strangers out.
  if (file.valid() && fchmod(file.get(), 0644) == 0 &&
      write(file.get(), text.data(), text.size()) == std::ssize(text) && fsync(file.get()) == 0 &&
      rename(temporary.c_str(), path.c_str()) == 0) {
    return absl::OkStatus();
  }
  absl::Status error = FileError("write", path);
  unlink(temporary.c_str());
  return error;
}

}  // namespace

absl::StatusOr<fs::path> RecordMigration(const fs::path& folder,
                                         const engine::CheckpointNames& checkpoint,
                                         const std::string& owner) {
  fs::path path = MigrationPath(folder, checkpoint);
  const auto earlier = ReadMigration(path);
  if (!earlier.ok()) {
    return FailedPrecondition("{}; remove it, and migrate again", Message(earlier.status()));
  }
  if (!earlier->has_value()) {
    RETURN_IF_ERROR(WriteMigration(path, {checkpoint.exact, owner}));
    return path;
  }
  const MigrationRecord& record = **earlier;
  if (record.checkpoint == checkpoint.exact && record.owner == owner) return path;
  return FailedPrecondition(
      "these entries have been migrated to another {} already; if that was a mistake, remove {}",
      record.owner != owner ? "owner" : "checkpoint", path.string());
}

UnownedEntries UnownedEntries::Find(const fs::path& folder,
                                    const engine::CheckpointNames& checkpoint) {
  const auto record = ReadMigration(MigrationPath(folder, checkpoint));
  if (!record.ok()) {
    spdlog::warn("the disk cache's migrated entries go unused: {}", Message(record.status()));
    return {};
  }
  if (!record->has_value()) return {.in_use = checkpoint.format1_covers_all_weights};
  if ((*record)->checkpoint != checkpoint.exact) {
    spdlog::info("the disk cache's migrated entries belong to another checkpoint");
    return {};
  }
  return {.heir = (*record)->owner};
}

}  // namespace tandem::prefill
