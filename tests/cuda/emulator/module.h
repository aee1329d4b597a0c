// The kernels that the emulated driver knows, whatever image it is given.
#pragma once

#include <map>
#include <string>

#include "kernels/cuda/args/kernel.h"

namespace tandem::emulator {

struct Function {
  const char* name;
  void (*body)(const void* args);
  size_t args_bytes;
  int max_threads;
  // As the driver has it until it is told otherwise.
  int max_shared_bytes = 48 << 10;
};

inline std::map<std::string, Function>& Functions() {
  static std::map<std::string, Function> functions;
  return functions;
}

template <auto kBody, typename Args>
bool AddKernel(const kernels::cuda::Kernel<Args>& kernel) {
  const auto body = [](const void* args) { kBody(*static_cast<const Args*>(args)); };
  return Functions()
      .emplace(kernel.name, Function{kernel.name, body, sizeof(Args), kernel.threads})
      .second;
}

}  // namespace tandem::emulator
