#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/checkpoint/checkpoint_file.h"
#include "transport/socket.h"

namespace tandem::engine {

// Where this user's processes remember digests: in the home folder's cache, and in /dev/shm for
// those that cannot write there.
std::vector<std::filesystem::path> UserMemoFolders();

// The remembered SHA-256 of one version of a file. It is kept in a small record beside the file,
// where other machines find it too, and in the first of the user's folders that can be written.
// Any record may be missing, outdated or damaged, which only costs the time of hashing again. Any
// number of processes may use the records at once.
class DigestMemo {
 public:
  // Those of `user_folders` that another user could write to are ignored.
  static absl::StatusOr<DigestMemo> For(const CheckpointFile& file,
                                        std::span<const std::filesystem::path> user_folders);

  std::optional<std::string> Read() const;
  // Claims the work of hashing, for as long as this object lives. Returns false if another process
  // has claimed it.
  bool TryClaim();
  // Stores the digest wherever it can. TryClaim must have been called, whatever it returned.
  void Write(const std::string& digest) const;

 private:
  DigestMemo() = default;

  std::string RecordOf(const std::string& digest) const;

  // Describes the version of the file.
  std::string version_;
  std::string record_name_;
  // Empty in the hub's cache, whose client expects only its own files there.
  std::filesystem::path beside_file_;
  std::vector<std::filesystem::path> user_folders_;
  // The records that are open for writing. The lock on the first is the claim.
  std::vector<transport::Descriptor> records_;
};

}  // namespace tandem::engine
