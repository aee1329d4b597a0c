// The emulated GPU. A stream's work is put off until the host waits for it, so a missing wait
// shows.
#pragma once

#include <cuda.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "tests/cuda/emulator/control.h"
#include "tests/cuda/emulator/device_memory.h"

namespace tandem::emulator {

// It may throw Fault.
using Work = std::function<void()>;

struct Stream;

// A graph is the calls that made it, and launching it makes them again.
struct Capture {
  Stream* origin = nullptr;
  std::vector<std::function<void()>> calls;
  // The other streams that it has drawn in.
  std::vector<Stream*> others;
};

struct Stream {
  std::deque<Work> waiting;
  uint64_t done = 0;
  std::shared_ptr<Capture> captured;
  // How many calls have been captured from it, and for how many of them the origin waits.
  uint64_t calls = 0;
  uint64_t joined = 0;

  uint64_t end() const { return done + waiting.size(); }

  void Do(const std::function<void()>& call) {
    if (!captured) return call();
    captured->calls.push_back(call);
    ++calls;
  }
  void Add(const Work& work) {
    Do([this, work] { waiting.push_back(work); });
  }
};

struct Context {
  static Context& Get();

  // Does the stream's work up to `end`.
  void Drain(Stream& stream, uint64_t end);
  // The same, from within another stream's work.
  void CatchUp(Stream& stream, uint64_t end);
  bool IsPinned(const void* host) const;
  int shared_bytes() const { return (control.capability == 90 ? 227 : 163) << 10; }

  std::mutex mutex;
  Control control;
  DeviceMemory memory;
  // The sizes of the pinned host allocations, by address.
  std::map<const std::byte*, size_t> pinned;
  int users = 0;
  // As on a GPU, a fault spoils the context until its last user has left.
  std::string fault;
};

// Whether the thread has made the context current.
inline thread_local bool context_is_current = false;

// Calls body(context) as one call of the driver's.
template <typename Body>
CUresult InContext(Body body) {
  if (!context_is_current) return CUDA_ERROR_INVALID_CONTEXT;
  Context& context = Context::Get();
  const std::lock_guard lock(context.mutex);
  const CUresult result = body(context);
  return context.fault.empty() ? result : CUDA_ERROR_LAUNCH_FAILED;
}

}  // namespace tandem::emulator
