#include "engine/checkpoint/digest_memo.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "engine/checkpoint/hub_records.h"
#include "engine/checkpoint/sha256.h"

namespace tandem::engine {
namespace {

namespace fs = std::filesystem;

constexpr int kRecordFlags = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;

// Some file systems, such as those of images, make up their inodes and times. These samples tell
// their files apart.
absl::StatusOr<std::string> SampleDigest(const CheckpointFile& file) {
  constexpr uint64_t kSamples = 8;
  const uint64_t size = file.version().size;
  std::vector<std::byte> sample(std::min<uint64_t>(size, 4096));
  Sha256 hash;
  for (uint64_t i = 1; i <= kSamples; ++i) {
    RETURN_IF_ERROR(file.Read((size - sample.size()) / kSamples * i, sample));
    hash.Add(sample);
  }
  return hash.Finish();
}

bool OnlyThisUserCanWrite(const fs::path& folder) {
  struct stat status {};
  return lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

}  // namespace

std::vector<fs::path> UserMemoFolders() {
  std::vector<fs::path> folders;
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  if (cache != nullptr && *cache == '/') {
    folders.push_back(fs::path(cache) / "tandem/digests");
  } else if (home != nullptr && *home == '/') {
    folders.push_back(fs::path(home) / ".cache/tandem/digests");
  }
  folders.emplace_back(fmt::format("/dev/shm/tandem-digests-{}", geteuid()));
  return folders;
}

absl::StatusOr<DigestMemo> DigestMemo::For(const CheckpointFile& file,
                                           std::span<const fs::path> user_folders) {
  ASSIGN_OR_RETURN(const std::string samples, SampleDigest(file));
  const FileVersion& version = file.version();
  const fs::path folder = file.path().parent_path();
  DigestMemo memo;
  // The device is left out, since its number differs between the machines that mount a volume.
  memo.version_ = fmt::format("{} {} {} {} {}", version.inode, version.size,
                              version.modified.time_since_epoch().count(),
                              version.changed.time_since_epoch().count(), samples);
  memo.record_name_ =
      Sha256::Of(fmt::format("{} {}", version.inode, file.path().filename().string()));
  if (HubRevision(folder).empty()) memo.beside_file_ = folder / ".tandem-digests";
  memo.user_folders_.assign(user_folders.begin(), user_folders.end());
  return memo;
}

// The second hash ties the digest to the version, and shows any damage.
std::string DigestMemo::RecordOf(const std::string& digest) const {
  return fmt::format("{} {}\n", digest, Sha256::Of(version_ + digest));
}

std::optional<std::string> DigestMemo::Read() const {
  std::vector<fs::path> folders;
  // Whoever can write beside the file could as well replace it.
  if (!beside_file_.empty()) folders.push_back(beside_file_);
  std::ranges::copy_if(user_folders_, std::back_inserter(folders), OnlyThisUserCanWrite);
  for (const fs::path& folder : folders) {
    const transport::Descriptor file(
        open((folder / record_name_).c_str(), O_RDONLY | kRecordFlags));
    std::string record(2 * Sha256::kHexDigits + 2, '\0');
    if (read(file.get(), record.data(), record.size()) != std::ssize(record)) continue;
    std::string digest = record.substr(0, Sha256::kHexDigits);
    if (record == RecordOf(digest)) return digest;
  }
  return std::nullopt;
}

bool DigestMemo::TryClaim() {
  const auto open_record = [this](const fs::path& folder) {
    transport::Descriptor file(
        open((folder / record_name_).c_str(), O_RDWR | O_CREAT | kRecordFlags, 0666));
    if (!file.valid()) return false;
    records_.push_back(std::move(file));
    return true;
  };
  records_.clear();
  std::error_code ignored;
  if (!beside_file_.empty()) {
    fs::create_directory(beside_file_, ignored);
    open_record(beside_file_);
  }
  for (const fs::path& folder : user_folders_) {
    fs::create_directories(folder.parent_path(), ignored);
    mkdir(folder.c_str(), 0700);
    if (OnlyThisUserCanWrite(folder) && open_record(folder)) break;
  }
  struct flock whole_file {};
  whole_file.l_type = F_WRLCK;
  // Without a record or without locks, each process hashes for itself.
  return records_.empty() || fcntl(records_.front().get(), F_OFD_SETLK, &whole_file) == 0 ||
         (errno != EAGAIN && errno != EACCES);
}

void DigestMemo::Write(const std::string& digest) const {
  const std::string record = RecordOf(digest);
  for (const transport::Descriptor& file : records_) {
    // If this fails, the next process hashes the file again.
    [[maybe_unused]] const ssize_t written = pwrite(file.get(), record.data(), record.size(), 0);
  }
}

}  // namespace tandem::engine
