#include "engine/sharing.h"

#include <sched.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <xxhash.h>

namespace tandem::engine {
namespace {

// Changes with any write to the file, even one that puts its time of modification back.
absl::StatusOr<std::string> Version(const std::filesystem::path& path) {
  struct stat file {};
  if (stat(path.c_str(), &file) != 0) return transport::SystemError(path.string());
  return fmt::format(" {}:{}:{}:{}.{}", file.st_dev, file.st_ino, file.st_size, file.st_ctim.tv_sec,
                     file.st_ctim.tv_nsec);
}

}  // namespace

absl::StatusOr<std::unique_ptr<SharedWeights>> SharedWeights::Open(std::string settings) {
  ASSIGN_OR_RETURN(const std::string program, Version("/proc/self/exe"));
  settings += program;
  const uint64_t hash = XXH3_64bits(settings.data(), settings.size());
  ASSIGN_OR_RETURN(auto file,
                   transport::SharedMemoryFile::Open(fmt::format("tandem-weights-{:016x}", hash)));
  return std::make_unique<SharedWeights>(std::move(file));
}

std::unique_ptr<transport::SharedMemoryFile> ShareCores(kernels::Device& device) {
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof(cores), &cores);
  // Each container has a quota of its own.
  struct stat quota {};
  stat("/sys/fs/cgroup/cpu.max", &quota);
  auto file = transport::SharedMemoryFile::Open(fmt::format(
      "tandem-cores-{:016x}", XXH3_64bits_withSeed(&cores, sizeof(cores), quota.st_ino)));
  const absl::Status status = file.ok() ? device.ShareCores((*file)->get()) : file.status();
  if (status.ok()) return *std::move(file);
  spdlog::warn("using all threads even while other workers compute: {}", Message(status));
  return nullptr;
}

}  // namespace tandem::engine
