#include "transport/kv/shm_stream.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include "transport/kv/ring.h"
#include "transport/unix_socket.h"

namespace tandem::transport {
namespace {

struct SharedState {
  // It is small enough to stay in the CPU's cache between the two copies.
  Ring<size_t{2} << 20> blocks;
  Ring<64> replies;
  // Set by an end before it sleeps, and cleared by the end that wakes it.
  alignas(64) std::atomic<bool> sender_waits;
  alignas(64) std::atomic<bool> receiver_waits;
};

class SharedStream final : public Stream {
 public:
  SharedStream(Descriptor socket, SharedState* shared, bool sender)
      : Stream(std::move(socket)), shared_(shared), sender_(sender) {}
  ~SharedStream() override { munmap(shared_, sizeof(SharedState)); }

  absl::StatusOr<size_t> Move(Direction direction, std::span<std::byte> bytes) override {
    const auto move = [&] {
      return CarriesBlocks(direction) ? shared_->blocks.Move(direction, bytes)
                                      : shared_->replies.Move(direction, bytes);
    };
    size_t moved = move();
    if (moved == 0) {
      const absl::Status connected = ClearWakeUps();
      // What the peer wrote just before it left still counts.
      moved = move();
      if (moved == 0) RETURN_IF_ERROR(connected);
    }
    if (moved > 0 && Waits(!sender_).exchange(false)) {
      // A peer that has gone is noticed when there is nothing more to move.
      std::byte wake_up{};
      Stream::Move(Direction::kWrite, {&wake_up, 1}).IgnoreError();
    }
    return moved;
  }

  absl::Status Wait(Direction direction, Timeout timeout) override {
    // The flag is set before the ring is looked at, and Move does the reverse, so at least one of
    // the two ends sees what the other did.
    Waits(sender_) = true;
    const size_t available = CarriesBlocks(direction) ? shared_->blocks.Available(direction)
                                                      : shared_->replies.Available(direction);
    absl::Status status;
    if (available == 0) status = Stream::Wait(Direction::kRead, timeout);
    Waits(sender_) = false;
    return status;
  }

 private:
  bool CarriesBlocks(Direction direction) const {
    return sender_ == (direction == Direction::kWrite);
  }

  std::atomic<bool>& Waits(bool sender) {
    return sender ? shared_->sender_waits : shared_->receiver_waits;
  }

  absl::Status ClearWakeUps() {
    std::array<std::byte, 64> wake_ups{};
    while (true) {
      ASSIGN_OR_RETURN(const size_t read, Stream::Move(Direction::kRead, wake_ups));
      if (read == 0) return absl::OkStatus();
    }
  }

  SharedState* const shared_;
  const bool sender_;
};

absl::StatusOr<std::unique_ptr<Stream>> MapSharedStream(Descriptor socket, const Descriptor& memory,
                                                        bool sender) {
  void* mapped = mmap(nullptr, sizeof(SharedState), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_POPULATE, memory.get(), 0);
  if (mapped == MAP_FAILED) return SystemError("cannot map shared memory");
  return std::make_unique<SharedStream>(std::move(socket), static_cast<SharedState*>(mapped),
                                        sender);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Stream>> CreateSharedStream(Descriptor socket) {
  const Descriptor memory(memfd_create("tandem-kv", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  // The size is sealed. If the peer could truncate the file, this process would get SIGBUS.
  if (!memory.valid() || ftruncate(memory.get(), sizeof(SharedState)) != 0 ||
      fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return SystemError("cannot make shared memory");
  }
  RETURN_IF_ERROR(SendDescriptor(socket, memory.get()));
  return MapSharedStream(std::move(socket), memory, /*sender=*/false);
}

absl::StatusOr<std::unique_ptr<Stream>> AttachSharedStream(Descriptor socket) {
  ASSIGN_OR_RETURN(const Descriptor memory, ReceiveDescriptor(socket));
  struct stat file {};
  if (fstat(memory.get(), &file) != 0 || file.st_size != sizeof(SharedState)) {
    return Unavailable("the receiver's shared memory has another layout");
  }
  return MapSharedStream(std::move(socket), memory, /*sender=*/true);
}

}  // namespace tandem::transport
