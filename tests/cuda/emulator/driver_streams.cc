// The driver's functions for streams, events and graphs. cuda.h declares them.
#include <cstring>

#include "tests/cuda/emulator/block.h"
#include "tests/cuda/emulator/context.h"
#include "tests/cuda/emulator/module.h"

using tandem::emulator::Context;
using tandem::emulator::InContext;

// NOLINTBEGIN(readability-identifier-naming): cuda.h names these.
struct CUstream_st : tandem::emulator::Stream {};

struct CUevent_st {
  CUstream stream = nullptr;
  uint64_t end = 0;
  // If it was last recorded in a capture: on which stream, and after how many of its calls.
  std::weak_ptr<tandem::emulator::Capture> capture;
  CUstream captured_on = nullptr;
  uint64_t calls = 0;
};

struct CUgraph_st : tandem::emulator::Capture {};

struct CUgraphExec_st : CUgraph_st {};
// NOLINTEND(readability-identifier-naming)

namespace {

struct alignas(64) LaunchArgs {
  std::byte bytes[1024];
};

std::byte* BytesAt(CUdeviceptr address) { return reinterpret_cast<std::byte*>(address); }

CUresult QueueCopy(void* to, const void* from, size_t bytes, CUstream stream,
                   std::initializer_list<CUdeviceptr> on_device) {
  return InContext([&](Context& context) {
    for (const CUdeviceptr address : on_device) {
      if (!context.memory.Holds(BytesAt(address), bytes)) return CUDA_ERROR_INVALID_VALUE;
    }
    if (!context.memory.Holds(static_cast<std::byte*>(to), bytes)) {
      context.control.bytes_to_host += static_cast<int64_t>(bytes);
    }
    if (!context.memory.Holds(static_cast<const std::byte*>(from), bytes)) {
      context.control.bytes_from_host += static_cast<int64_t>(bytes);
    }
    if (on_device.size() == 1 && !context.IsPinned(to) && !context.IsPinned(from)) {
      ++context.control.pageable_copies;
    }
    stream->Add([=] { std::memcpy(to, from, bytes); });
    return CUDA_SUCCESS;
  });
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

// It is never freed, since events may refer to it.
CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned /*flags*/, int /*priority*/) {
  *stream = new CUstream_st;
  return InContext([](Context&) { return CUDA_SUCCESS; });
}

CUresult cuStreamDestroy(CUstream stream) { return cuStreamSynchronize(stream); }

CUresult cuStreamSynchronize(CUstream stream) {
  return InContext([&](Context& context) {
    if (stream->captured) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    context.control.stream_waits += stream->waiting.empty() ? 0 : 1;
    context.Drain(*stream, stream->end());
    return CUDA_SUCCESS;
  });
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return InContext([&](Context&) {
    stream->Do([=] {
      event->stream = stream;
      event->end = stream->end();
    });
    event->capture = stream->captured;
    event->captured_on = stream;
    event->calls = stream->calls;
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  return InContext([&](Context& context) {
    const auto capture = event->capture.lock();
    if (stream->captured && stream->captured != capture) return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
    if (capture && !stream->captured) {
      stream->captured = capture;
      capture->others.push_back(stream);
    }
    if (capture && stream == capture->origin) event->captured_on->joined = event->calls;
    stream->Do([&context, stream, event] {
      if (event->stream == nullptr) return;
      stream->Add(
          [&context, other = event->stream, end = event->end] { context.CatchUp(*other, end); });
    });
    return CUDA_SUCCESS;
  });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* argument) {
  return InContext([&](Context&) {
    stream->Add([=] { function(argument); });
    return CUDA_SUCCESS;
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return InContext([&](Context& context) {
    if (event->stream == nullptr) return CUDA_SUCCESS;
    context.control.stream_waits += event->stream->done < event->end ? 1 : 0;
    context.Drain(*event->stream, event->end);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return QueueCopy(BytesAt(to), from, bytes, stream, {to});
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return QueueCopy(to, BytesAt(from), bytes, stream, {from});
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return QueueCopy(BytesAt(to), BytesAt(from), bytes, stream, {to, from});
}

CUresult cuLaunchKernel(CUfunction handle, unsigned x, unsigned y, unsigned z, unsigned threads,
                        unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** /*extra*/) {
  return InContext([&](Context& context) {
    const auto& function = *reinterpret_cast<const tandem::emulator::Function*>(handle);
    const tandem::emulator::Launch launch{
        function.name,
        function.body,
        nullptr,
        {static_cast<int>(x), static_cast<int>(y), static_cast<int>(z)},
        static_cast<int>(threads),
        static_cast<int>(shared_bytes)};
    if (x == 0 || y == 0 || z == 0 || y > 65535 || z > 65535 || threads_y * threads_z != 1 ||
        launch.threads > function.max_threads || threads % 32 != 0 ||
        launch.shared_bytes > function.max_shared_bytes) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const auto args = std::make_shared<LaunchArgs>();
    std::memcpy(args->bytes, parameters[0], function.args_bytes);
    context.control.kernel_launches += stream->captured ? 0 : 1;
    // Small uploads travel by this kernel.
    if (context.control.skip_kernels && std::string_view(function.name) != "Unstage") {
      return CUDA_SUCCESS;
    }
    stream->Add([&context, launch = launch, args]() mutable {
      launch.args = args->bytes;
      tandem::emulator::block.RunGrid(launch, context.control.seed++);
    });
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
  return InContext([&](Context&) {
    stream->captured = std::make_shared<tandem::emulator::Capture>();
    stream->captured->origin = stream;
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return InContext([&](Context&) {
    if (!stream->captured) return CUDA_ERROR_ILLEGAL_STATE;
    *graph = new CUgraph_st{*std::exchange(stream->captured, nullptr)};
    CUresult result = CUDA_SUCCESS;
    for (tandem::emulator::Stream* other : (*graph)->others) {
      other->captured = nullptr;
      if (other->joined != other->calls) result = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    }
    return result;
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* exec, CUgraph graph,
                                     unsigned long long /*flags*/) {
  return InContext([&](Context& context) {
    ++context.control.graphs_built;
    *exec = new CUgraphExec_st{*graph};
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) {
  return InContext([&](Context& context) {
    ++context.control.graph_launches;
    if (stream != exec->origin) return CUDA_ERROR_NOT_SUPPORTED;
    for (const auto& call : exec->calls) call();
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec exec) {
  delete exec;
  return CUDA_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
