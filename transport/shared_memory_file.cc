#include "transport/shared_memory_file.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "transport/unix_socket.h"

namespace tandem::transport {
namespace {

struct Handles {
  Descriptor file;
  Descriptor listener;
};

absl::StatusOr<Handles> CreateOrReceive(const std::string& name) {
  if (auto listener = ListenUnix(name); listener.ok()) {
    Descriptor file(memfd_create(name.c_str(), MFD_CLOEXEC));
    if (!file.valid()) return SystemError("cannot make shared memory");
    return Handles{std::move(file), *std::move(listener)};
  }
  ASSIGN_OR_RETURN(const Descriptor holder, ConnectUnix(name));
  if (!PeerIsSameUser(holder)) return FailedPrecondition("another user holds {}", name);
  Handles handles;
  ASSIGN_OR_RETURN(handles.file, ReceiveDescriptor(holder));
  ASSIGN_OR_RETURN(handles.listener, ReceiveDescriptor(holder));
  return handles;
}

}  // namespace

absl::StatusOr<std::unique_ptr<SharedMemoryFile>> SharedMemoryFile::Open(const std::string& name) {
  // The limit on file sizes applies to memory files too, and exceeding it raises SIGXFSZ.
  if (rlimit size{}; getrlimit(RLIMIT_FSIZE, &size) == 0 && size.rlim_cur != RLIM_INFINITY) {
    return FailedPrecondition("the size of files is limited (ulimit -f)");
  }
  const std::string own_name = fmt::format("{}-{}", name, geteuid());
  // The holder may be just starting or exiting, so retry briefly. A frozen holder costs one connect
  // timeout, after which the deadline has passed.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
  auto handles = CreateOrReceive(own_name);
  while (!handles.ok() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    handles = CreateOrReceive(own_name);
  }
  RETURN_IF_ERROR(handles.status());
  Descriptor stop(eventfd(0, EFD_CLOEXEC));
  if (!stop.valid()) return SystemError("eventfd");
  return std::unique_ptr<SharedMemoryFile>(new SharedMemoryFile(
      std::move(handles->file), std::move(handles->listener), std::move(stop)));
}

SharedMemoryFile::SharedMemoryFile(Descriptor file, Descriptor listener, Descriptor stop)
    : file_(std::move(file)),
      listener_(std::move(listener)),
      stop_(std::move(stop)),
      thread_([this] { Serve(); }) {}

SharedMemoryFile::~SharedMemoryFile() { eventfd_write(stop_.get(), 1); }

void SharedMemoryFile::Serve() const {
  pollfd events[] = {{stop_.get(), POLLIN}, {listener_.get(), POLLIN}};
  while (poll(events, 2, -1) < 0 || events[0].revents == 0) {
    const Descriptor client(
        accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!client.valid()) {
      // Another holder accepted the connection, or this process is out of descriptors.
      poll(events, 1, 10);
    } else if (PeerIsSameUser(client) && SendDescriptor(client, file_.get()).ok()) {
      SendDescriptor(client, listener_.get()).IgnoreError();
    }
  }
}

}  // namespace tandem::transport
