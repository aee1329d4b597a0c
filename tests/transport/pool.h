// Memory and outcomes for tests of links.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <future>
#include <memory>
#include <random>
#include <vector>

#include "base/kv_memory.h"
#include "transport/socket.h"

namespace tandem::transport {

// A timeout for tests that are about something else. No slow machine reaches it.
inline constexpr std::chrono::minutes kLongTimeout{10};

// What a block holds until something is written to it.
inline constexpr std::byte kUntouched{0xEE};

// Shows host memory as a GPU's: at addresses that neither the host nor a NIC can touch, so that
// only staging buffers reach it.
class FakeGpu final : public StagingAllocator {
 public:
  explicit FakeGpu(const KvMemory& host)
      : host_(host.bytes()),
        device_(static_cast<std::byte*>(
            mmap(nullptr, host_.size(), PROT_NONE, MAP_SHARED, empty_file_.get(), 0))),
        memory_(host.layout(), {device_, host_.size()}, host.pages(), host.state_slots(), this) {
    TANDEM_CHECK(device_ != MAP_FAILED);
  }
  FakeGpu(const FakeGpu&) = delete;
  FakeGpu& operator=(const FakeGpu&) = delete;
  ~FakeGpu() override { munmap(device_, host_.size()); }

  const KvMemory& memory() const { return memory_; }

  absl::StatusOr<std::unique_ptr<StagingBuffer>> Allocate(size_t bytes) override {
    return std::make_unique<Buffer>(*this, bytes);
  }
  std::string BusAddress() const override { return "0000:00:00.0"; }
  uint64_t LastFence() const override { return 0; }
  absl::Status AwaitFence(uint64_t /*fence*/) override { return absl::OkStatus(); }
  std::optional<DmaBuf> Export(std::span<std::byte> /*memory*/) override { return std::nullopt; }

 private:
  class Buffer final : public StagingBuffer {
   public:
    Buffer(const FakeGpu& gpu, size_t bytes) : gpu_(gpu), bytes_(bytes), view_(bytes_) {}

    std::span<std::byte> buffer() const override { return view_; }
    absl::Status Copy(Direction direction, std::span<const std::span<std::byte>> pieces) override {
      std::span<std::byte> rest = view_;
      for (const std::span<std::byte> piece : pieces) {
        TANDEM_CHECK(piece.size() <= rest.size());
        std::byte* block = &gpu_.host_[piece.data() - gpu_.device_];
        if (direction == Direction::kToHost) {
          std::memcpy(rest.data(), block, piece.size());
        } else {
          std::memcpy(block, rest.data(), piece.size());
        }
        rest = rest.subspan(piece.size());
      }
      return absl::OkStatus();
    }

   private:
    const FakeGpu& gpu_;
    std::vector<std::byte> bytes_;
    const std::span<std::byte> view_;
  };

  const std::span<std::byte> host_;
  // The addresses lie past the end of this file. Protection alone would not do, since the kernel
  // overrides it when it registers memory for a NIC to read.
  const Descriptor empty_file_{memfd_create("fake-gpu", MFD_CLOEXEC)};
  std::byte* const device_;
  const KvMemory memory_;
};

class Pool {
 public:
  Pool(const CacheLayout& layout, int pages, int state_slots = 0)
      : bytes_(layout.MemoryBytes(pages, state_slots)),
        memory_(layout, bytes_, pages, state_slots) {
    Wipe();
  }

  const KvMemory& memory() const { return memory_; }

  void Randomize(uint32_t seed) {
    std::mt19937_64 random(seed);
    // Groups are padded to 64 bytes, so the size is a multiple of 8.
    for (size_t offset = 0; offset < bytes_.size(); offset += sizeof(uint64_t)) {
      const uint64_t bits = random();
      std::memcpy(&bytes_[offset], &bits, sizeof bits);
    }
  }
  void Wipe() { std::memset(bytes_.data(), static_cast<int>(kUntouched), bytes_.size()); }

  // A copy of one page or one state slot of a group.
  std::vector<std::byte> Page(int group, int block) const {
    const auto bytes = memory_.Block(group, block);
    return {bytes.begin(), bytes.end()};
  }
  bool Untouched(int group, int block) const { return AllUntouched(Page(group, block)); }
  bool Untouched() const { return AllUntouched(bytes_); }
  bool operator==(const Pool& other) const {
    return bytes_.size() == other.bytes_.size() &&
           std::memcmp(bytes_.data(), other.bytes_.data(), bytes_.size()) == 0;
  }

 private:
  static bool AllUntouched(std::span<const std::byte> bytes) {
    return bytes[0] == kUntouched &&
           std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
  }

  std::vector<std::byte> bytes_;
  const KvMemory memory_;
};

// Catches a callback's argument. A second call throws on the link's thread, which ends the test.
template <typename T>
class Outcome {
 public:
  auto Callback() const {
    return [promise = promise_](T value) { promise->set_value(std::move(value)); };
  }
  const T& Wait() const { return future_.get(); }
  bool known() const {
    return future_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }

 private:
  std::shared_ptr<std::promise<T>> promise_ = std::make_shared<std::promise<T>>();
  std::shared_future<T> future_ = promise_->get_future();
};

}  // namespace tandem::transport
