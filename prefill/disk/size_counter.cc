#include "prefill/disk/size_counter.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <thread>

#include "base/stopwatch.h"
#include "prefill/disk/entry.h"

namespace tandem::prefill {
namespace {

constexpr double kLockTimeoutSeconds = 5;

// The count, and its complement as a check.
using Record = std::array<uint64_t, 2>;

std::optional<uint64_t> ReadRecord(int file) {
  Record record{};
  const bool complete = pread(file, record.data(), sizeof(record), 0) == sizeof(record);
  return complete && record[0] == ~record[1] ? std::optional(record[0]) : std::nullopt;
}

std::optional<uint64_t> ReadRecordAt(const std::filesystem::path& path) {
  const transport::Descriptor file(open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC));
  return ReadRecord(file.get());
}

bool WriteRecord(int file, uint64_t bytes) {
  const Record record{bytes, ~bytes};
  return pwrite(file, record.data(), sizeof(record), 0) == sizeof(record);
}

}  // namespace

absl::StatusOr<SizeCounter> SizeCounter::Lock(const std::filesystem::path& root) {
  const std::filesystem::path path = root / "tally";
  transport::Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0660));
  if (!file.valid()) return FileError("open", path);
  const Stopwatch stopwatch;
  struct flock whole_file {};
  whole_file.l_type = F_WRLCK;
  while (fcntl(file.get(), F_OFD_SETLK, &whole_file) != 0 && (errno == EAGAIN || errno == EACCES)) {
    if (stopwatch.seconds() > kLockTimeoutSeconds)
      return Unavailable("{} stays locked", path.string());
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return SizeCounter(std::move(file));
}

std::optional<uint64_t> SizeCounter::Read() const { return ReadRecord(file_.get()); }

absl::Status SizeCounter::Write(uint64_t bytes) const {
  return WriteRecord(file_.get(), bytes) ? absl::OkStatus()
                                         : FileError("write", "the cache's size counter");
}

std::optional<uint64_t> PeekAtSize(const std::filesystem::path& root) {
  return ReadRecordAt(root / "tally");
}

std::optional<uint64_t> ReadRecordedLimit(const std::filesystem::path& root) {
  return ReadRecordAt(root / "limit");
}

absl::Status RecordLimit(const std::filesystem::path& root, uint64_t bytes) {
  const std::filesystem::path path = root / "limit";
  const transport::Descriptor file(
      open(path.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0660));
  return file.valid() && WriteRecord(file.get(), bytes) ? absl::OkStatus()
                                                        : FileError("write", path);
}

}  // namespace tandem::prefill
