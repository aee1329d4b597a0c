#pragma once

#include <memory>
#include <string>
#include <thread>

#include "transport/socket.h"

namespace tandem::transport {

// A file in shared memory that one user's processes on a machine find by name. Each process that
// holds the file hands it to new ones, on a thread of its own. The file disappears with the last
// holder, even if that one crashes.
class SharedMemoryFile {
 public:
  // Returns the file of that name, or creates an empty one.
  static absl::StatusOr<std::unique_ptr<SharedMemoryFile>> Open(const std::string& name);
  ~SharedMemoryFile();

  // The file descriptor.
  int get() const { return file_.get(); }

 private:
  SharedMemoryFile(Descriptor file, Descriptor listener, Descriptor stop);
  void Serve() const;

  Descriptor file_;
  // All holders share this listening socket.
  Descriptor listener_;
  Descriptor stop_;
  std::jthread thread_;
};

}  // namespace tandem::transport
