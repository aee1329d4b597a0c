#include "kernels/cuda/host/cuda_device.h"

#include "kernels/cuda/host/attention_ops.h"
#include "kernels/cuda/host/cuda_memory.h"
#include "kernels/cuda/host/elementwise.h"
#include "kernels/cuda/host/moe.h"
#include "kernels/cuda/host/sampler.h"

namespace tandem::kernels::cuda {
namespace {

DeviceInfo DescribeGpu(const Gpu& gpu, const Features& features) {
  return {.description = fmt::format(
              "cuda {}, {}{}{}", gpu.properties().name, features.sm90_mla ? "sm90" : "sm80",
              features.cublas ? " + cuBLASLt" : "", features.cutlass ? " + CUTLASS" : ""),
          // GPUs promise no bits, so all of them count as one arithmetic.
          .arithmetic = "cuda",
          .is_gpu = true,
          .max_sample_rows = kGpuSampleRows,
          .keeps_f32_weights = false};
}

class CudaDevice final : public Device {
 public:
  CudaDevice(const Features& features, std::unique_ptr<Gpu> gpu, std::unique_ptr<CudaStream> stream,
             std::unique_ptr<Cublas> cublas)
      : info_(DescribeGpu(*gpu, features)),
        gpu_(std::move(gpu)),
        stream_(std::move(stream)),
        linear_(*stream_, memory_, std::move(cublas), features.cutlass),
        attention_(*stream_, linear_, features.sm90_mla) {}

  // The parts free memory that queued work may still use.
  ~CudaDevice() override { stream_->Drain(); }

  const DeviceInfo& info() const override { return info_; }
  Memory& memory() override { return memory_; }
  Stream& stream() override { return *stream_; }
  ElementwiseOps& elementwise() override { return elementwise_; }
  LinearOps& linear() override { return linear_; }
  AttentionOps& attention() override { return attention_; }
  MoeOps& moe() override { return moe_; }
  SamplingOps& sampling() override { return sampler_; }

 private:
  const DeviceInfo info_;
  const std::unique_ptr<Gpu> gpu_;
  const std::unique_ptr<CudaStream> stream_;
  CudaMemory memory_{*gpu_, stream_->fences()};
  CudaElementwise elementwise_{*stream_};
  CudaLinear linear_;
  CudaAttention attention_;
  CudaMoe moe_{*stream_, linear_};
  CudaSampler sampler_{*stream_};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> MakeDevice(const Features& features) {
  ASSIGN_OR_RETURN(std::unique_ptr<Gpu> gpu, Gpu::Open());
  ASSIGN_OR_RETURN(std::unique_ptr<CudaStream> stream, CudaStream::Open(*gpu));
  std::unique_ptr<Cublas> cublas;
  if (features.cublas) {
    ASSIGN_OR_RETURN(cublas, Cublas::Open(*gpu));
  }
  return std::make_unique<CudaDevice>(features, std::move(gpu), std::move(stream),
                                      std::move(cublas));
}

}  // namespace tandem::kernels::cuda
