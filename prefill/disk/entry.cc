#include "prefill/disk/entry.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>
#include <xxhash.h>

#include <bit>
#include <cerrno>

#include "base/random.h"
#include "transport/socket.h"

namespace tandem::prefill {
namespace {

namespace fs = std::filesystem;

struct Header {
  std::array<char, 8> magic{'T', 'A', 'N', 'D', 'E', 'M', 'K', 'V'};
  uint64_t version = 1;
  engine::PageKey key{};
  uint64_t bytes = 0;
  uint64_t checksum = 0;

  bool operator==(const Header&) const = default;
};
static_assert(sizeof(Header) == kEntryHeaderBytes && std::endian::native == std::endian::little);

Header HeaderOf(const engine::PageKey& key, std::span<const std::byte> page) {
  return {.key = key, .bytes = page.size(), .checksum = XXH3_64bits(page.data(), page.size())};
}

std::string Hex(const engine::PageKey& key) { return fmt::format("{:02x}", fmt::join(key, "")); }

bool IsHex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

// The flags keep a symbolic link under an entry's name from being followed, and a pipe from
// blocking.
transport::Descriptor OpenToRead(const fs::path& path) {
  return transport::Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
}

// Calls read or write until all is moved. Returns false, with errno 0 at the end of the file.
template <typename Byte>
bool MoveAll(auto move, int file, std::span<Byte> bytes) {
  while (!bytes.empty()) {
    errno = 0;
    const ssize_t moved = move(file, bytes.data(), bytes.size());
    if (moved <= 0 && errno != EINTR) return false;
    bytes = bytes.subspan(std::max<ssize_t>(moved, 0));
  }
  return true;
}

bool ReadHeader(int file, Header& header) {
  return MoveAll(read, file, std::as_writable_bytes(std::span<Header>(&header, 1)));
}

}  // namespace

fs::path EntryPath(const fs::path& root, const engine::PageKey& key) {
  const std::string name = Hex(key);
  return root / name.substr(0, 2) / (name + ".kv");
}

fs::path TemporaryPath(const fs::path& entry) {
  return fs::path(entry).replace_extension(fmt::format("{:016x}", RandomBits())) += ".draft";
}

FileKind KindByName(const fs::path& path) {
  const std::string name = path.filename();
  if (name.size() < 67 || !IsHex(name.substr(0, 64), 64) ||
      path.parent_path().filename() != name.substr(0, 2)) {
    return FileKind::kForeign;
  }
  if (name.substr(64) == ".kv") return FileKind::kEntry;
  const bool temporary =
      name[64] == '.' && IsHex(name.substr(65, 16), 16) && name.substr(81) == ".draft";
  return temporary ? FileKind::kTemporary : FileKind::kForeign;
}

bool HasEntryHeader(const fs::path& path) {
  Header header;
  if (!ReadHeader(OpenToRead(path).get(), header)) return false;
  return header.magic == Header().magic || Hex(header.key) == path.stem() ||
         header == Header{.magic = {}, .version = 0};
}

absl::Status ReadEntry(const fs::path& root, const engine::PageKey& key,
                       std::span<std::byte> page) {
  const fs::path path = EntryPath(root, key);
  const transport::Descriptor file = OpenToRead(path);
  if (!file.valid()) return errno == ENOENT ? absl::NotFoundError("") : FileError("open", path);
  Header header;
  if (!ReadHeader(file.get(), header) || !MoveAll(read, file.get(), page)) {
    return errno == 0 ? DataLoss("{} is cut off", path.string()) : FileError("read", path);
  }
  return header == HeaderOf(key, page) ? absl::OkStatus()
                                       : DataLoss("{} is damaged", path.string());
}

absl::Status WriteEntry(int file, const engine::PageKey& key, std::span<const std::byte> page) {
  const Header header = HeaderOf(key, page);
  const bool written = MoveAll(write, file, std::as_bytes(std::span<const Header>(&header, 1))) &&
                       MoveAll(write, file, page);
  return written ? absl::OkStatus() : FileError("write", "an entry");
}

absl::Status FileError(std::string_view action, const fs::path& path) {
  const int error = errno;
  const ErrorMaker make = error == ENOSPC || error == EDQUOT ? ResourceExhausted : Unavailable;
  return make("cannot {} {}: {}", action, path.string(), ErrnoText(error));
}

}  // namespace tandem::prefill
