// A GPU's work, in order, on one CUDA stream, with a second stream for communication.
//
// Launches are collected in a command list and submitted together. What varies between steps, which
// is row counts and small uploads, travels beside them in one staging buffer. So the steps of one
// bucket of batch sizes have equal launches, and become one CUDA graph.
//
// CUDA may make a copy to or from pageable memory wait for the stream. So every copy of a step goes
// through pinned memory, which is reused once a later event has been waited for.
#pragma once

#include <absl/functional/function_ref.h>

#include <bit>
#include <deque>
#include <map>
#include <vector>

#include "kernels/cuda/host/command_list.h"
#include "kernels/cuda/host/write_fences.h"
#include "kernels/scratch_limits.h"
#include "kernels/stream.h"

namespace tandem::kernels::cuda {

// The padded number of rows that grids and scratch memory are sized for.
constexpr int Bucket(int rows) {
  return rows > 128 ? RoundUp(rows, 128) : std::bit_ceil(static_cast<unsigned>(std::max(rows, 4)));
}

// No work is done after the first error. The Gpu must outlive it. Not thread-safe.
class CudaStream final : public Stream {
 public:
  static absl::StatusOr<std::unique_ptr<CudaStream>> Open(Gpu& gpu);
  ~CudaStream();

  void Upload(std::span<const std::byte> host, void* device) override;
  void Download(const void* device, std::span<std::byte> host) override;
  Event Record() override;
  absl::Status Wait(Event event) override;
  void PublishWrites() override;

  Gpu& gpu() const { return gpu_; }
  CUstream handle() const { return stream_.get(); }
  // Those that PublishWrites has recorded.
  const WriteFences& fences() const { return fences_; }

  // Keeps `status` if it is the first error.
  void SetError(const absl::Status& status) { status_.Update(status); }
  // Returns the value, or keeps the error and returns an empty value.
  template <typename T>
  T ValueOf(absl::StatusOr<T> result) {
    SetError(result.status());
    return result.ok() ? *std::move(result) : T{};
  }

  // Stages a number of rows. The result is valid only for the next launch.
  Count CountOf(int rows);

  template <typename Args>
  void Launch(const Kernel<Args>& kernel, Grid grid, std::type_identity_t<Args> args) {
    AddLaunch(kernel.name, grid, kernel.threads, BytesOf(args));
  }
  // For a kernel that gives each row a thread block. `rest` are its arguments after the count.
  template <typename Args, typename... Rest>
  void LaunchPerRow(const Kernel<Args>& kernel, int rows, Rest... rest) {
    Launch(kernel, {Bucket(rows)}, {CountOf(rows), rest...});
  }
  // Queues a library's launches. `args` stands for them in a graph's key, so it must determine all
  // that `call` does.
  template <typename Args>
  void Call(Args args, LibraryCall&& call) {
    list_.AddCall(std::move(call), BytesOf(args));
  }

  // What `launch` queues goes to the communication stream. It runs after the work so far, and
  // alongside what follows until Join(done). It must neither call CountOf nor upload.
  void Fork(CUevent done, absl::FunctionRef<void()> launch);
  void Join(CUevent done);

  // Like Download, but the Wait calls `consume` with the bytes, unless the stream has failed.
  using Consumer = std::function<void(const std::byte* bytes)>;
  void DownloadTo(const void* device, size_t bytes, Consumer consume);

  // Frees memory once the work so far is known to be done.
  void Retire(Owned<std::byte> memory) { open_.retired.push_back(std::move(memory)); }

  // Waits for all work but completes no download, since its target may be gone. For destructors.
  void Drain();

 private:
  static constexpr size_t kCountBytes = 64 << 10;
  static constexpr size_t kStagedBytes = 2 << 20;

  struct PinnedBuffer {
    Owned<std::byte> memory;
    // A power of two.
    size_t bytes = 0;
    // Set for a download.
    Consumer consume;
  };

  // What the work between two calls of Record holds until it is known to be done.
  struct Interval {
    uint64_t event_id = 0;
    Owned<CUevent_st> event;
    std::vector<PinnedBuffer> pinned;
    std::vector<Owned<std::byte>> retired;
  };

  explicit CudaStream(Gpu& gpu) : gpu_(gpu), graphs_(gpu) {}

  template <typename Args>
  static std::span<const std::byte> BytesOf(Args& args) {
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&args);
#endif
    return std::as_bytes(std::span(&args, 1));
  }

  void AddLaunch(const char* name, Grid grid, int threads, std::span<const std::byte> args);
  void AddEventRecord(CUevent event);
  void AddEventWait(CUevent event);
  // Gives the command list to the driver.
  void Submit(bool may_be_graph = false);

  // Returns memory that belongs to the open interval, or null if the stream has failed.
  std::byte* TakePinned(size_t bytes, Consumer consume = nullptr);
  void CopyThroughPinned(std::span<const std::byte> host, void* device);
  void CopyFromHost(const void* host, size_t bytes, void* device);
  void Complete(Interval& interval);

  Gpu& gpu_;
  Owned<CUstream_st> stream_;
  Owned<CUstream_st> comm_stream_;
  Owned<CUevent_st> forked_;
  WriteFences fences_{gpu_};
  int open_forks_ = 0;
  // A graph cannot join what an earlier list has forked.
  bool joins_earlier_list_ = false;

  // The counts, and from kCountBytes on the small uploads: on the host and on the device.
  std::vector<std::byte> staging_ = std::vector<std::byte>(kStagedBytes);
  Owned<std::byte> staged_;
  size_t counts_end_ = 0;
  size_t uploads_end_ = kCountBytes;
  CommandList list_;
  GraphCache graphs_;

  Interval open_;
  // Oldest first.
  std::deque<Interval> recorded_;
  uint64_t last_event_id_ = 0;
  std::vector<Owned<CUevent_st>> free_events_;
  // By size.
  std::map<size_t, std::vector<Owned<std::byte>>> free_pinned_;
  size_t pinned_bytes_in_use_ = 0;
  absl::Status status_;
};

// Device memory that grows when it must, and then loses its contents.
class Scratch {
 public:
  // Returns null if the stream has failed.
  template <typename T>
  T* Get(CudaStream& stream, size_t count) {
    if (sizeof(T) * count > bytes_ || memory_ == nullptr) {
      bytes_ = sizeof(T) * count + std::min(sizeof(T) * (count / 4), kGpuScratchSlackBytes);
      stream.Retire(std::exchange(memory_, stream.ValueOf(stream.gpu().Allocate(bytes_))));
    }
    return reinterpret_cast<T*>(memory_.get());
  }

  // Uploads `values`. The size is rounded up to a power of two, so that the address seldom changes.
  template <typename T>
  const T* Fill(CudaStream& stream, std::span<const T> values) {
    T* copy = Get<T>(stream, std::bit_ceil(std::max<size_t>(values.size(), 1024)));
    stream.Upload(std::as_bytes(values), copy);
    return copy;
  }

 private:
  Owned<std::byte> memory_;
  size_t bytes_ = 0;
};

}  // namespace tandem::kernels::cuda
