// One page's file in a disk cache, as docs/caching.md describes it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

#include "base/status.h"
#include "engine/page_pool.h"

namespace tandem::prefill {

inline constexpr size_t kEntryHeaderBytes = 64;

// The folder of this version of the format, within the folder of --disk-cache.
inline std::filesystem::path FormatRoot(const std::filesystem::path& folder) {
  return folder / "tandem-kv-1";
}

std::filesystem::path EntryPath(const std::filesystem::path& root, const engine::PageKey& key);
// Returns a new name for the temporary file in which an entry is written before it is renamed.
// Format 1 gives such files the extension ".draft".
std::filesystem::path TemporaryPath(const std::filesystem::path& entry);

enum class FileKind { kForeign, kEntry, kTemporary };
// Tells by the name alone what a file is. Foreign files are never removed.
FileKind KindByName(const std::filesystem::path& path);
// Whether the file's header shows that tandem wrote it, even if it is damaged: it has the magic, or
// the key of the file's name, or is the zeros that a power cut leaves.
bool HasEntryHeader(const std::filesystem::path& path);

// Fills `page`. Returns NotFound if there is no such entry, and DataLoss if it is damaged.
absl::Status ReadEntry(const std::filesystem::path& root, const engine::PageKey& key,
                       std::span<std::byte> page);
// `file` is the descriptor of a new file.
absl::Status WriteEntry(int file, const engine::PageKey& key, std::span<const std::byte> page);

// Returns an error that says that `action` failed on `path`, for the reason in errno. It is
// ResourceExhausted if space is lacking, and otherwise Unavailable.
absl::Status FileError(std::string_view action, const std::filesystem::path& path);

}  // namespace tandem::prefill
