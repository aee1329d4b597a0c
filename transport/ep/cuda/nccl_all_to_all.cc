// Sets NCCL up for the kernels of nccl_kernels.cu.
// NCCL's header needs this first.
#include <cstddef>
//
#include <nccl_device.h>

#include <algorithm>
#include <cstdlib>

#include "transport/ep/cuda/cuda_all_to_all.h"
#include "transport/ep/cuda/nccl_kernels.h"

namespace tandem::ep {
namespace {

using kernels::cuda::FindFunction;
using kernels::cuda::OpenLibrary;

// clang-format off
#define TANDEM_NCCL_FUNCTIONS(F)                                                               \
  F(ncclGetErrorString) F(ncclGetLastError) F(ncclGetUniqueId) F(ncclCommInitRank)             \
  F(ncclCommAbort) F(ncclMemAlloc) F(ncclMemFree) F(ncclCommWindowRegister) F(ncclDevCommCreate)
// clang-format on

// This runs before main, since the environment must not change once there are threads.
[[gnu::constructor]] void CloseNcclDefaults() {
  // The RAS service would listen on the network for the process's whole life, and admit anyone.
  setenv("NCCL_RAS_ENABLE", "0", /*replace=*/0);
  // With this, a constant would replace the random number that NCCL's peers must send. It is not
  // needed, since the ranks share NCCL's id over the mesh.
  unsetenv("NCCL_COMM_ID");
}

struct NcclFunctions {
  TANDEM_NCCL_FUNCTIONS(TANDEM_DECLARE_FUNCTION)
  // C++ overloads this name.
  ncclTeam_t (*near_ranks)(ncclComm_t) = nullptr;
};

absl::StatusOr<NcclFunctions> FindNcclFunctions() {
  if (const char* error = NcclLaunch::CheckRuntime())
    return Unavailable("CUDA's runtime: {}", error);
  ASSIGN_OR_RETURN(void* library, OpenLibrary("libnccl.so.2"));
  decltype(&ncclGetVersion) get_version = nullptr;
  RETURN_IF_ERROR(FindFunction(library, "ncclGetVersion", get_version));
  // The kernels hold NCCL's own code for the network, which must match the library's.
  if (int version = 0; get_version(&version) != ncclSuccess || version != NCCL_VERSION_CODE) {
    return FailedPrecondition("NCCL has version {}, and tandem was built for {}", version,
                              NCCL_VERSION_CODE);
  }
  NcclFunctions functions;
  TANDEM_NCCL_FUNCTIONS(TANDEM_FIND_FUNCTION)
  RETURN_IF_ERROR(FindFunction(library, "ncclTeamLsa", functions.near_ranks));
  return functions;
}

// Fails on all ranks if it has failed on one, so that none goes on to wait for the others.
absl::Status OnAllRanks(ProcessGroup& group, const absl::Status& own) {
  ASSIGN_OR_RETURN(const std::vector<int> codes, AllGather(group, own.raw_code()));
  const auto failed = std::ranges::find_if(codes, [](int code) { return code != 0; });
  if (!own.ok() || failed == codes.end()) return own;
  return Unavailable("rank {} cannot use it", failed - codes.begin());
}

class NcclAllToAll final : public CudaAllToAll {
 public:
  NcclAllToAll(const Setup& setup, const NcclFunctions& functions)
      : CudaAllToAll(setup), nccl_(functions) {}

  ~NcclAllToAll() override {
    cuda_stream().Drain();
    // Unlike ncclCommDestroy, this does not wait for ranks that may be gone.
    if (comm_ != nullptr) nccl_.ncclCommAbort(comm_);
    if (memory_ != nullptr) nccl_.ncclMemFree(memory_);
  }

  absl::Status Connect() {
    ProcessGroup& group = setup().group;
    const std::span<AllToAllOp> ops = setup().ops;

    ncclUniqueId id{};
    RETURN_IF_ERROR(
        OnAllRanks(group, Check(group.rank() == 0 ? nccl_.ncclGetUniqueId(&id) : ncclSuccess)));
    ASSIGN_OR_RETURN(const std::vector<ncclUniqueId> ids, AllGather(group, id));
    RETURN_IF_ERROR(OnAllRanks(
        group, Check(nccl_.ncclCommInitRank(&comm_, group.size(), ids[0], group.rank()))));

    constexpr size_t kPage = NCCL_WIN_REQUIRED_ALIGNMENT;
    const size_t bytes = (BufferBytes(ops) / kPage + 2) * kPage;
    RETURN_IF_ERROR(OnAllRanks(group, Check(nccl_.ncclMemAlloc(&memory_, bytes))));
    RETURN_IF_ERROR(
        OnAllRanks(group, Check(nccl_.ncclCommWindowRegister(comm_, memory_, bytes, &window_,
                                                             NCCL_WIN_COLL_SYMMETRIC))));
    // To ask for signals is to ask for an RDMA network, which one node need not have.
    ncclDevCommRequirements needs{};
    if (nccl_.near_ranks(comm_).nRanks < group.size()) {
      needs.ginSignalCount = static_cast<int>(ops.size());
    }
    RETURN_IF_ERROR(
        OnAllRanks(group, Check(nccl_.ncclDevCommCreate(comm_, &needs, &device_comm_))));

    AssignBuffers(ops, static_cast<std::byte*>(memory_) + kPage);
    return OnAllRanks(group, ClearCounters(ops.size()));
  }

  std::string backend() const override { return "NCCL"; }
  // A kernel that times out traps, which the stream reports.
  absl::Status status() const override { return absl::OkStatus(); }

 private:
  absl::Status Enqueue(const AllToAllOp& op, CUstream stream) override {
    const NcclLaunch launch{op.buffers, window_, static_cast<std::byte*>(memory_),
                            static_cast<int>(&op - setup().ops.data())};
    const char* error = launch.Run(device_comm_, stream);
    return error == nullptr ? absl::OkStatus() : Internal("an all-to-all over NCCL: {}", error);
  }

  absl::Status Check(ncclResult_t result) const {
    if (result == ncclSuccess) return absl::OkStatus();
    return Unavailable("{}: {}", nccl_.ncclGetErrorString(result), nccl_.ncclGetLastError(comm_));
  }

  absl::Status ClearCounters(size_t channels) const {
    const std::vector<ChannelCounters> zeros(channels);
    return gpu().CopyNow(std::as_bytes(std::span(zeros)), memory_);
  }

  const NcclFunctions nccl_;
  ncclComm_t comm_ = nullptr;
  ncclDevComm device_comm_{};
  void* memory_ = nullptr;
  ncclWindow_t window_ = nullptr;
};

}  // namespace

absl::StatusOr<std::unique_ptr<AllToAll>> CudaAllToAll::OpenNccl(const Setup& setup) {
  // NCCL takes the GPU whose context is current on this thread.
  dynamic_cast<kernels::cuda::CudaStream&>(setup.device.stream()).gpu().driver();
  const absl::StatusOr<NcclFunctions> functions = FindNcclFunctions();
  RETURN_IF_ERROR(OnAllRanks(setup.group, functions.status()));
  auto all_to_all = std::make_unique<NcclAllToAll>(setup, *functions);
  RETURN_IF_ERROR(all_to_all->Connect());
  return all_to_all;
}

}  // namespace tandem::ep
