#include "kernels/cuda/host/cuda_stream.h"

#include <algorithm>
#include <cstring>

#include "kernels/cuda/args/elementwise.h"

namespace tandem::kernels::cuda {

absl::StatusOr<std::unique_ptr<CudaStream>> CudaStream::Open(Gpu& gpu) {
  std::unique_ptr<CudaStream> stream(new CudaStream(gpu));
  ASSIGN_OR_RETURN(stream->stream_, gpu.MakeStream());
  ASSIGN_OR_RETURN(stream->comm_stream_, gpu.MakeStream(/*high_priority=*/true));
  ASSIGN_OR_RETURN(stream->forked_, gpu.MakeEvent());
  RETURN_IF_ERROR(stream->fences_.Open());
  ASSIGN_OR_RETURN(stream->staged_, gpu.Allocate(kStagedBytes));
  return stream;
}

CudaStream::~CudaStream() {
  if (stream_ != nullptr) gpu_.driver().cuStreamSynchronize(handle());
}

Count CudaStream::CountOf(int rows) {
  const size_t at = std::exchange(counts_end_, counts_end_ + sizeof(rows));
  std::memcpy(&staging_[at], &rows, sizeof(rows));
  return reinterpret_cast<Count>(staged_.get() + at);
}

void CudaStream::AddLaunch(const char* name, Grid grid, int threads,
                           std::span<const std::byte> args) {
  if (const GpuProperties& gpu = gpu_.properties(); grid.shared_bytes > gpu.shared_bytes) {
    SetError(ResourceExhausted("the kernel {} needs {} bytes of shared memory, and {} has {}", name,
                               grid.shared_bytes, gpu.name, gpu.shared_bytes));
  }
  if (status_.ok() && std::min({grid.x, grid.y, grid.z}) > 0) {
    list_.AddLaunch(name, ValueOf(gpu_.Function(name)), grid, threads, args);
  }
  constexpr size_t kMaxCountBytesPerLaunch = 16;
  if (counts_end_ + kMaxCountBytesPerLaunch > kCountBytes) Submit();
}

void CudaStream::Fork(CUevent done, absl::FunctionRef<void()> launch) {
  ++open_forks_;
  AddEventRecord(forked_.get());
  list_.SetStream(comm_stream_.get());
  AddEventWait(forked_.get());
  launch();
  AddEventRecord(done);
  list_.SetStream(nullptr);
}

void CudaStream::Join(CUevent done) {
  AddEventWait(done);
  --open_forks_;
}

void CudaStream::AddEventRecord(CUevent event) {
  Call(event, [&gpu = gpu_, event](CUstream stream) {
    return gpu.Check(gpu.driver().cuEventRecord(event, stream), "the GPU");
  });
}

void CudaStream::AddEventWait(CUevent event) {
  Call(event, [&gpu = gpu_, event](CUstream stream) {
    return gpu.Check(gpu.driver().cuStreamWaitEvent(stream, event, 0), "the GPU");
  });
}

void CudaStream::Upload(std::span<const std::byte> host, void* device) {
  // A larger upload is faster as a copy of its own, although it cuts the graph in two.
  constexpr size_t kMaxStagedUpload = kStagedBytes / 4;
  // Weights are not worth pinning, and loading them must not pin without limit.
  constexpr size_t kMaxPinnedUpload = 8 << 20;
  constexpr size_t kMaxPinnedInUse = 64 << 20;
  if (host.size() > kMaxPinnedUpload || pinned_bytes_in_use_ > kMaxPinnedInUse) {
    Submit();
    CopyFromHost(host.data(), host.size(), device);
    return Synchronize().IgnoreError();
  }
  if (host.size() > kMaxStagedUpload) {
    Submit();
    return CopyThroughPinned(host, device);
  }
  if (uploads_end_ + host.size() > kStagedBytes) Submit();
  const Count range = CountOf(static_cast<int>(uploads_end_));
  CountOf(static_cast<int>(host.size()));
  std::ranges::copy(host, staging_.data() + uploads_end_);
  uploads_end_ += host.size();
  Launch(kUnstage, {kUnstageBlocks}, {staged_.get(), range, static_cast<std::byte*>(device)});
}

void CudaStream::Download(const void* device, std::span<std::byte> host) {
  DownloadTo(device, host.size(),
             [host](const std::byte* bytes) { std::copy_n(bytes, host.size(), host.begin()); });
}

void CudaStream::DownloadTo(const void* device, size_t bytes, Consumer consume) {
  Submit(/*may_be_graph=*/true);
  if (bytes == 0) return;
  if (std::byte* pinned = TakePinned(bytes, std::move(consume))) {
    SetError(gpu_.Check(gpu_.driver().cuMemcpyDtoHAsync(pinned, AddressOf(device), bytes, handle()),
                        "copying from the GPU"));
  }
}

std::byte* CudaStream::TakePinned(size_t bytes, Consumer consume) {
  if (!status_.ok()) return nullptr;
  PinnedBuffer buffer{nullptr, std::bit_ceil(std::max<size_t>(bytes, 4096)), std::move(consume)};
  if (std::vector<Owned<std::byte>>& free = free_pinned_[buffer.bytes]; !free.empty()) {
    buffer.memory = std::move(free.back());
    free.pop_back();
  } else {
    buffer.memory = ValueOf(gpu_.AllocatePinned(buffer.bytes));
    if (buffer.memory == nullptr) return nullptr;
  }
  pinned_bytes_in_use_ += buffer.bytes;
  return open_.pinned.emplace_back(std::move(buffer)).memory.get();
}

void CudaStream::CopyThroughPinned(std::span<const std::byte> host, void* device) {
  if (host.empty()) return;
  if (std::byte* pinned = TakePinned(host.size())) {
    std::ranges::copy(host, pinned);
    CopyFromHost(pinned, host.size(), device);
  }
}

void CudaStream::CopyFromHost(const void* host, size_t bytes, void* device) {
  if (!status_.ok() || bytes == 0) return;
  SetError(gpu_.Check(gpu_.driver().cuMemcpyHtoDAsync(AddressOf(device), host, bytes, handle()),
                      "copying to the GPU"));
}

void CudaStream::Submit(bool may_be_graph) {
  if (std::exchange(joins_earlier_list_, open_forks_ > 0) || open_forks_ > 0) may_be_graph = false;
  if (status_.ok() && !list_.empty()) {
    const std::byte* staging = staging_.data();
    CopyThroughPinned({staging, counts_end_}, staged_.get());
    CopyThroughPinned({staging + kCountBytes, staging + uploads_end_}, staged_.get() + kCountBytes);
    if (status_.ok()) {
      SetError(may_be_graph ? graphs_.Run(list_, handle()) : list_.Run(gpu_, handle()));
    }
  }
  list_.Clear();
  counts_end_ = 0;
  uploads_end_ = kCountBytes;
}

void CudaStream::PublishWrites() {
  Submit();
  SetError(fences_.Record(handle()));
}

Event CudaStream::Record() {
  Submit(/*may_be_graph=*/true);
  Interval& interval = recorded_.emplace_back(std::exchange(open_, {}));
  interval.event_id = ++last_event_id_;
  if (free_events_.empty()) {
    interval.event = ValueOf(gpu_.MakeEvent());
  } else {
    interval.event = std::move(free_events_.back());
    free_events_.pop_back();
  }
  if (interval.event != nullptr) {
    SetError(gpu_.Check(gpu_.driver().cuEventRecord(interval.event.get(), handle()), "the GPU"));
  }
  return {interval.event_id};
}

absl::Status CudaStream::Wait(Event event) {
  if (recorded_.empty() || event.id < recorded_.front().event_id) return status_;
  const size_t count = event.id - recorded_.front().event_id + 1;
  TANDEM_CHECK(count <= recorded_.size());
  if (CUevent last = recorded_[count - 1].event.get(); last != nullptr) {
    SetError(gpu_.Check(gpu_.driver().cuEventSynchronize(last), "the GPU"));
  }
  for (size_t i = 0; i < count; ++i) {
    Complete(recorded_.front());
    recorded_.pop_front();
  }
  return status_;
}

void CudaStream::Complete(Interval& interval) {
  for (PinnedBuffer& buffer : interval.pinned) {
    if (buffer.consume && status_.ok()) buffer.consume(buffer.memory.get());
    pinned_bytes_in_use_ -= buffer.bytes;
    free_pinned_[buffer.bytes].push_back(std::move(buffer.memory));
  }
  if (interval.event != nullptr) free_events_.push_back(std::move(interval.event));
}

void CudaStream::Drain() {
  Submit();
  SetError(gpu_.Check(gpu_.driver().cuStreamSynchronize(handle()), "the GPU"));
}

}  // namespace tandem::kernels::cuda
