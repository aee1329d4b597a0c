#include "engine/checkpoint/hub_records.h"

#include <sys/stat.h>

#include <fstream>

#include "engine/checkpoint/sha256.h"

namespace tandem::engine {
namespace {

namespace fs = std::filesystem;

// The client records a download as soon as it has moved the file into place. A record from before
// the file's last change is outdated, and one from long after it was not made by that download.
bool RecordsLastChange(FileTime recorded, const CheckpointFile& file) {
  const FileTime changed = file.version().changed;
  return changed <= recorded && recorded <= changed + std::chrono::seconds(2);
}

// Returns when the symbolic link was made, or the end of time if there is none.
FileTime LinkTime(const fs::path& link) {
  struct stat status {};
  const bool found = lstat(link.c_str(), &status) == 0 && S_ISLNK(status.st_mode);
  return found ? ToFileTime(status.st_mtim) : FileTime::max();
}

// In the cache, snapshots/COMMIT/NAME is a symbolic link to blobs/SHA256.
std::optional<std::string> BlobDigest(const CheckpointFile& file) {
  std::error_code error;
  const fs::path blob = fs::read_symlink(file.path(), error);
  if (!Sha256::IsDigest(blob.filename().string())) return std::nullopt;
  // Later commits link to the same blob without reading it, so only the oldest link counts.
  fs::path oldest = file.path();
  for (fs::directory_iterator snapshot(file.path().parent_path() / "..", error), end;
       snapshot != end; snapshot.increment(error)) {
    fs::path link = snapshot->path() / file.path().filename();
    std::error_code no_link;
    if (fs::read_symlink(link, no_link) == blob && LinkTime(link) < LinkTime(oldest)) {
      oldest = std::move(link);
    }
  }
  // A download has linked config.json before a shard is complete. A copy of the cache, whose blobs
  // may have been edited, makes all links at once.
  const bool downloaded =
      LinkTime(oldest.parent_path() / "config.json") < file.version().modified &&
      RecordsLastChange(LinkTime(oldest), file);
  return downloaded ? std::optional(blob.filename().string()) : std::nullopt;
}

// With --local-dir, the client writes three lines: the commit, the hash, and the time in seconds.
std::optional<std::string> LocalDirDigest(const CheckpointFile& file) {
  std::ifstream record(file.path().parent_path() / ".cache/huggingface/download" /
                       (file.path().filename().string() + ".metadata"));
  std::string commit;
  std::string digest;
  double seconds = 0;
  // Larger times do not fit FileTime.
  constexpr double kMaxSeconds = 9e9;
  if (!(record >> commit >> digest >> seconds) || !Sha256::IsDigest(digest) || seconds < 0 ||
      seconds > kMaxSeconds) {
    return std::nullopt;
  }
  const FileTime recorded(
      std::chrono::duration_cast<FileTime::duration>(std::chrono::duration<double>(seconds)));
  return RecordsLastChange(recorded, file) ? std::optional(digest) : std::nullopt;
}

}  // namespace

std::string HubRevision(const fs::path& folder) {
  std::error_code error;
  const fs::path snapshot = fs::canonical(folder, error);
  const fs::path snapshots = snapshot.parent_path();
  const bool in_cache = snapshots.filename() == "snapshots" &&
                        snapshots.parent_path().filename().string().starts_with("models--");
  return in_cache ? snapshot.filename().string() : "";
}

std::optional<std::string> HubDigest(const CheckpointFile& file) {
  return HubRevision(file.path().parent_path()).empty() ? LocalDirDigest(file) : BlobDigest(file);
}

}  // namespace tandem::engine
