#include "prefill/disk/tally.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <thread>

#include "base/stopwatch.h"
#include "prefill/disk/entry.h"

namespace tandem::prefill {
namespace {

constexpr double kLockSeconds = 5;

// The count, and its complement as a check.
using Record = std::array<uint64_t, 2>;

}  // namespace

absl::StatusOr<Tally> Tally::Lock(const std::filesystem::path& root) {
  const std::filesystem::path path = root / "tally";
  transport::Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0660));
  if (!file.valid()) return FileError("open", path);
  const Stopwatch stopwatch;
  struct flock whole {};
  whole.l_type = F_WRLCK;
  while (fcntl(file.get(), F_OFD_SETLK, &whole) != 0 && (errno == EAGAIN || errno == EACCES)) {
    if (stopwatch.seconds() > kLockSeconds) return Unavailable("{} stays locked", path.string());
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return Tally(std::move(file));
}

std::optional<uint64_t> Tally::Read() const {
  Record record{};
  const bool whole = pread(file_.get(), record.data(), sizeof(record), 0) == sizeof(record);
  return whole && record[0] == ~record[1] ? std::optional(record[0]) : std::nullopt;
}

absl::Status Tally::Write(uint64_t bytes) const {
  const Record record{bytes, ~bytes};
  const bool whole = pwrite(file_.get(), record.data(), sizeof(record), 0) == sizeof(record);
  return whole ? absl::OkStatus() : FileError("write", "the tally");
}

}  // namespace tandem::prefill
