#pragma once

#include <numeric>

#include "kernels/cuda/host/cuda_stream.h"
#include "tests/cuda/probes/probes.h"

namespace tandem::kernels::cuda {

// The image of probes.cu.
extern "C" const char tandem_probes_image[];  // NOLINT(readability-identifier-naming)

// Runs one probe on whichever driver is found, and returns `count` of its results.
inline absl::StatusOr<std::vector<int32_t>> Probe(const Kernel<ProbeArgs>& kernel, int count,
                                                  int first = 0, int second = 0, int third = 0) {
  ASSIGN_OR_RETURN(const auto gpu, Gpu::Open(tandem_probes_image));
  ASSIGN_OR_RETURN(const auto stream, CudaStream::Open(*gpu));
  std::vector<uint16_t> elements(size_t{kProbeRows} * kProbeColumns);
  std::iota(elements.begin(), elements.end(), 1);
  ASSIGN_OR_RETURN(const auto rows, gpu->Allocate(2 * elements.size()));
  ASSIGN_OR_RETURN(const auto out, gpu->Allocate(sizeof(int32_t) * count));
  RETURN_IF_ERROR(gpu->Check(gpu->driver().cuMemcpyHtoDAsync(AddressOf(rows.get()), elements.data(),
                                                             2 * elements.size(), stream->handle()),
                             "copying"));
  ProbeArgs args{{},
                 reinterpret_cast<uint16_t*>(rows.get()),
                 reinterpret_cast<int32_t*>(out.get()),
                 first,
                 second,
                 third};
  if (gpu->properties().capability == 90) {
    args.map = stream->ValueOf(gpu->MapRows(rows.get(), kProbeRows, kProbeColumns, kProbeBoxRows));
  }
  stream->Launch(kernel, {.shared_bytes = kProbeSharedBytes}, args);
  std::vector<int32_t> results(count);
  stream->Download(out.get(), std::as_writable_bytes(std::span(results)));
  RETURN_IF_ERROR(stream->Synchronize());
  return results;
}

}  // namespace tandem::kernels::cuda
