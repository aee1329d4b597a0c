#include "kernels/cuda/host/command_list.h"

#include <cstring>

namespace tandem::kernels::cuda {

void CommandList::AddLaunch(const char* name, CUfunction function, Grid grid, int threads,
                            std::span<const std::byte> args) {
  Add({name, function, grid, threads, static_cast<int>(args.size()), stream_}, args);
}

void CommandList::AddCall(LibraryCall call, std::span<const std::byte> args) {
  calls_.push_back(std::move(call));
  Add({.args_bytes = static_cast<int>(args.size()), .stream = stream_}, args);
}

void CommandList::Add(const Command& command, std::span<const std::byte> args) {
  static_assert(std::has_unique_object_representations_v<Command>);
  key_.append(reinterpret_cast<const char*>(&command), sizeof(command));
  key_.append(reinterpret_cast<const char*>(args.data()), args.size());
}

void CommandList::Clear() {
  key_.clear();
  calls_.clear();
}

absl::Status CommandList::Run(const Gpu& gpu, CUstream main) const {
  const Driver& driver = gpu.driver();
  auto call = calls_.begin();
  Command command;
  for (size_t at = 0; at < key_.size(); at += sizeof(command) + command.args_bytes) {
    std::memcpy(&command, &key_[at], sizeof(command));
    CUstream stream = command.stream != nullptr ? command.stream : main;
    if (command.function == nullptr) {
      RETURN_IF_ERROR((*call++)(stream));
      continue;
    }
    alignas(TensorMap) char args[1024];
    std::memcpy(args, &key_[at + sizeof(command)], command.args_bytes);
    void* parameters[] = {args};
    const Grid& grid = command.grid;
    RETURN_IF_ERROR(
        gpu.Check(driver.cuLaunchKernel(command.function, grid.x, grid.y, grid.z, command.threads,
                                        1, 1, grid.shared_bytes, stream, parameters, nullptr),
                  command.name));
  }
  return absl::OkStatus();
}

absl::Status GraphCache::Run(const CommandList& list, CUstream stream) {
  constexpr size_t kMaxGraphs = 256;
  if (graphs_.size() > kMaxGraphs) graphs_.clear();
  const auto [entry, first_time] = graphs_.try_emplace(list.key());
  // Running it plainly once also lets the libraries set themselves up.
  if (first_time) return list.Run(gpu_, stream);
  if (entry->second == nullptr) {
    ASSIGN_OR_RETURN(entry->second, Capture(list, stream));
  }
  return gpu_.Check(gpu_.driver().cuGraphLaunch(entry->second.get(), stream), "launching a graph");
}

absl::StatusOr<Owned<CUgraphExec_st>> GraphCache::Capture(const CommandList& list,
                                                          CUstream stream) const {
  const Driver& driver = gpu_.driver();
  // The links' threads go on copying meanwhile.
  RETURN_IF_ERROR(
      gpu_.Check(driver.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
                 "capturing a graph"));
  absl::Status status = list.Run(gpu_, stream);
  CUgraph graph = nullptr;
  status.Update(gpu_.Check(driver.cuStreamEndCapture(stream, &graph), "capturing a graph"));
  CUgraphExec made = nullptr;
  if (status.ok()) {
    status = gpu_.Check(driver.cuGraphInstantiateWithFlags(&made, graph, 0), "building a graph");
  }
  if (graph != nullptr) driver.cuGraphDestroy(graph);
  RETURN_IF_ERROR(status);
  return Owned<CUgraphExec_st>(
      made, [&gpu = gpu_](CUgraphExec exec) { gpu.driver().cuGraphExecDestroy(exec); });
}

}  // namespace tandem::kernels::cuda
