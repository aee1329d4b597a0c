#include "transport/common_file.h"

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

absl::StatusOr<Handles> MakeOrTake(const std::string& name) {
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

absl::StatusOr<std::unique_ptr<CommonFile>> CommonFile::Open(const std::string& name) {
  // The limit holds for files in memory too, and passing it ends the process.
  if (rlimit size{}; getrlimit(RLIMIT_FSIZE, &size) == 0 && size.rlim_cur != RLIM_INFINITY) {
    return FailedPrecondition("the size of files is limited (ulimit -f)");
  }
  const std::string own_name = fmt::format("{}-{}", name, geteuid());
  // The holder may be just coming or going. One that is frozen is waited for only once.
  const auto give_up = std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
  auto handles = MakeOrTake(own_name);
  while (!handles.ok() && std::chrono::steady_clock::now() < give_up) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    handles = MakeOrTake(own_name);
  }
  RETURN_IF_ERROR(handles.status());
  Descriptor stop(eventfd(0, EFD_CLOEXEC));
  if (!stop.valid()) return SystemError("eventfd");
  return std::unique_ptr<CommonFile>(
      new CommonFile(std::move(handles->file), std::move(handles->listener), std::move(stop)));
}

CommonFile::CommonFile(Descriptor file, Descriptor listener, Descriptor stop)
    : file_(std::move(file)),
      listener_(std::move(listener)),
      stop_(std::move(stop)),
      thread_([this] { Serve(); }) {}

CommonFile::~CommonFile() { eventfd_write(stop_.get(), 1); }

void CommonFile::Serve() const {
  pollfd events[] = {{stop_.get(), POLLIN}, {listener_.get(), POLLIN}};
  while (poll(events, 2, -1) < 0 || events[0].revents == 0) {
    const Descriptor newcomer(
        accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!newcomer.valid()) {
      // Another holder took it, or this one is out of descriptors.
      poll(events, 1, 10);
    } else if (PeerIsSameUser(newcomer) && SendDescriptor(newcomer, file_.get()).ok()) {
      SendDescriptor(newcomer, listener_.get()).IgnoreError();
    }
  }
}

}  // namespace tandem::transport
