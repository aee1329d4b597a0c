#include "tests/cuda/emulator/context.h"

#include <cstdlib>

#include "tests/cuda/emulator/shared_memory.h"

namespace tandem::emulator {
namespace {

std::string Setting(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

}  // namespace

Context& Context::Get() {
  static Context& context = *new Context{
      .control = {.capability = Setting("TANDEM_EMULATED_GPU", "sm90") == "sm80" ? 80 : 90},
      .memory = DeviceMemory(std::stoull(Setting("TANDEM_EMULATED_MIB", "1024")) << 20)};
  return context;
}

Control* TandemEmulatorControl() { return &Context::Get().control; }

bool Context::IsPinned(const void* host) const {
  const auto* address = static_cast<const std::byte*>(host);
  const auto after = pinned.upper_bound(address);
  return after != pinned.begin() && address < std::prev(after)->first + std::prev(after)->second;
}

void Context::Drain(Stream& stream, uint64_t end) {
  if (stream.done >= end) return;
  memory.Open();
  CatchUp(stream, end);
  if (!memory.Close() && fault.empty()) fault = "an emulated kernel wrote beside an allocation";
}

void Context::CatchUp(Stream& stream, uint64_t end) {
  for (; stream.done < end; ++stream.done, stream.waiting.pop_front()) {
    try {
      if (fault.empty()) stream.waiting.front()();
    } catch (const Fault& thrown) {
      fault = thrown.what();
    }
  }
}

}  // namespace tandem::emulator
