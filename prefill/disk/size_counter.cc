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

std::optional<uint64_t> SizeCounter::Read() const {
  Record record{};
  const bool complete = pread(file_.get(), record.data(), sizeof(record), 0) == sizeof(record);
  return complete && record[0] == ~record[1] ? std::optional(record[0]) : std::nullopt;
}

absl::Status SizeCounter::Write(uint64_t bytes) const {
  const Record record{bytes, ~bytes};
  const bool complete = pwrite(file_.get(), record.data(), sizeof(record), 0) == sizeof(record);
  return complete ? absl::OkStatus() : FileError("write", "the cache's size counter");
}

}  // namespace tandem::prefill
