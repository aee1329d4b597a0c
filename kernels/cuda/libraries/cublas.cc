// The library's matrices are column-major. So its A is our weights, transposed, its B is our input,
// and its D our output, which is the only arrangement that it takes FP8 in.
#include "kernels/cuda/libraries/cublas.h"

#include <cublasLt.h>
#include <spdlog/spdlog.h>

#include <map>

namespace tandem::kernels::cuda {
namespace {

// clang-format off
#define TANDEM_CUBLAS_FUNCTIONS(F)                                                              \
  F(cublasLtCreate) F(cublasLtDestroy) F(cublasLtGetStatusString) F(cublasLtMatmul)             \
  F(cublasLtMatmulDescCreate) F(cublasLtMatmulDescDestroy) F(cublasLtMatmulDescSetAttribute)    \
  F(cublasLtMatrixLayoutCreate) F(cublasLtMatrixLayoutDestroy) F(cublasLtMatmulAlgoGetHeuristic) \
  F(cublasLtMatmulPreferenceCreate) F(cublasLtMatmulPreferenceDestroy)                          \
  F(cublasLtMatmulPreferenceSetAttribute)
// clang-format on

struct CublasFunctions {
  TANDEM_CUBLAS_FUNCTIONS(TANDEM_DECLARE_FUNCTION)
};

absl::StatusOr<CublasFunctions> FindCublasFunctions() {
  const std::string name = fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR);
  ASSIGN_OR_RETURN(void* library, OpenLibrary(name.c_str()));
  CublasFunctions functions;
  TANDEM_CUBLAS_FUNCTIONS(TANDEM_FIND_FUNCTION)
  return functions;
}

// What its manual advises for Hopper.
constexpr uint64_t kWorkspaceBytes = 32 << 20;

class CublasLt final : public Cublas {
 public:
  CublasLt(const CublasFunctions& functions, Owned<std::byte> workspace)
      : lt_(functions), workspace_(std::move(workspace)) {}

  absl::Status Start() {
    cublasLtHandle_t handle = nullptr;
    RETURN_IF_ERROR(Check(lt_.cublasLtCreate(&handle)));
    handle_ = {handle, lt_.cublasLtDestroy};
    cublasLtMatmulPreference_t preference = nullptr;
    RETURN_IF_ERROR(Check(lt_.cublasLtMatmulPreferenceCreate(&preference)));
    preference_ = {preference, lt_.cublasLtMatmulPreferenceDestroy};
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      return Check(
          lt_.cublasLtMatmulPreferenceSetAttribute(preference, name, &value, sizeof(value)));
    };
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t{16}));
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t{16}));
    return prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
  }

  LibraryCall Prepare(const CublasGemm& gemm) override {
    const Matrix& weights = gemm.weights;
    const auto [entry, is_new] = plans_.try_emplace(
        {weights.format, weights.rows, weights.cols, gemm.rows, gemm.out.bf16, gemm.out.stride});
    if (is_new) {
      entry->second = MakePlan(gemm);
      if (!entry->second.ok()) {
        spdlog::warn("a portable kernel multiplies {} rows by {}×{}: {}", gemm.rows, weights.rows,
                     weights.cols, Message(entry->second.status()));
      }
    }
    if (!entry->second.ok()) return nullptr;
    return [this, &plan = *entry->second, gemm](CUstream stream) {
      RETURN_IF_ERROR(SetScales(plan, gemm));
      const float alpha = 1;
      const float beta = gemm.add ? 1 : 0;
      return Check(lt_.cublasLtMatmul(
          handle_.get(), plan.operation.get(), &alpha, gemm.weights.data, plan.weights.get(),
          gemm.in, plan.in.get(), &beta, gemm.out.data, plan.out.get(), gemm.out.data,
          plan.out.get(), &plan.algorithm, workspace_.get(), kWorkspaceBytes, stream));
    };
  }

 private:
  using Layout = Owned<std::remove_pointer_t<cublasLtMatrixLayout_t>>;

  struct Plan {
    Owned<std::remove_pointer_t<cublasLtMatmulDesc_t>> operation;
    Layout weights;
    Layout in;
    Layout out;
    cublasLtMatmulAlgo_t algorithm{};
  };

  absl::Status Check(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
    return Internal("cuBLASLt: {}", lt_.cublasLtGetStatusString(status));
  }

  template <typename T>
  absl::Status Set(const Plan& plan, cublasLtMatmulDescAttributes_t name, T value) const {
    return Check(lt_.cublasLtMatmulDescSetAttribute(plan.operation.get(), name, &value, sizeof(T)));
  }

  absl::Status SetScales(const Plan& plan, const CublasGemm& gemm) const {
    if (gemm.weights.format != WeightFormat::kFp8) return absl::OkStatus();
    RETURN_IF_ERROR(Set(plan, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, gemm.weights.scales));
    return Set(plan, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, gemm.in_scales);
  }

  absl::StatusOr<Layout> MakeLayout(cudaDataType type, int length, int count, int pitch) const {
    cublasLtMatrixLayout_t layout = nullptr;
    RETURN_IF_ERROR(Check(lt_.cublasLtMatrixLayoutCreate(&layout, type, length, count, pitch)));
    return Layout(layout, lt_.cublasLtMatrixLayoutDestroy);
  }

  absl::StatusOr<Plan> MakePlan(const CublasGemm& gemm) const {
    const Matrix& weights = gemm.weights;
    const bool fp8 = weights.format == WeightFormat::kFp8;
    cublasLtMatmulDesc_t operation = nullptr;
    RETURN_IF_ERROR(
        Check(lt_.cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F)));
    Plan plan{.operation = {operation, lt_.cublasLtMatmulDescDestroy}};
    RETURN_IF_ERROR(Set<int32_t>(plan, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T));
    if (fp8) {
      RETURN_IF_ERROR(Set<int32_t>(plan, CUBLASLT_MATMUL_DESC_A_SCALE_MODE,
                                   CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F));
      RETURN_IF_ERROR(Set<int32_t>(plan, CUBLASLT_MATMUL_DESC_B_SCALE_MODE,
                                   CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F));
    }
    RETURN_IF_ERROR(SetScales(plan, gemm));
    const cudaDataType type = fp8 ? CUDA_R_8F_E4M3 : CUDA_R_16BF;
    ASSIGN_OR_RETURN(plan.weights, MakeLayout(type, gemm.pitch, weights.rows, gemm.pitch));
    ASSIGN_OR_RETURN(plan.in, MakeLayout(type, gemm.pitch, gemm.rows, gemm.pitch));
    ASSIGN_OR_RETURN(plan.out, MakeLayout(gemm.out.bf16 ? CUDA_R_16BF : CUDA_R_32F, weights.rows,
                                          gemm.rows, gemm.out.stride));
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    RETURN_IF_ERROR(Check(lt_.cublasLtMatmulAlgoGetHeuristic(
        handle_.get(), operation, plan.weights.get(), plan.in.get(), plan.out.get(), plan.out.get(),
        preference_.get(), 1, &best, &found)));
    if (found == 0) return Unimplemented("cuBLASLt has no algorithm");
    plan.algorithm = best.algo;
    return plan;
  }

  const CublasFunctions lt_;
  const Owned<std::byte> workspace_;
  Owned<std::remove_pointer_t<cublasLtHandle_t>> handle_;
  Owned<std::remove_pointer_t<cublasLtMatmulPreference_t>> preference_;
  std::map<std::tuple<WeightFormat, int, int, int, bool, int>, absl::StatusOr<Plan>> plans_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Cublas>> Cublas::Open(Gpu& gpu) {
  ASSIGN_OR_RETURN(const CublasFunctions functions, FindCublasFunctions());
  ASSIGN_OR_RETURN(Owned<std::byte> workspace, gpu.Allocate(kWorkspaceBytes));
  auto cublas = std::make_unique<CublasLt>(functions, std::move(workspace));
  RETURN_IF_ERROR(cublas->Start());
  return cublas;
}

}  // namespace tandem::kernels::cuda
