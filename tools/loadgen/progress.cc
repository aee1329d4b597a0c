#include "tools/loadgen/progress.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <cstdio>

namespace tandem::loadgen {
namespace {

constexpr const char* kClearLine = "\r\x1b[K";

}  // namespace

Progress::Progress(std::string name, std::optional<int> requests, const Client& client)
    : name_(std::move(name)),
      requests_(requests),
      client_(client),
      before_(client.counts()),
      terminal_(isatty(STDERR_FILENO) != 0 && spdlog::should_log(spdlog::level::info)) {}

Progress::~Progress() {
  if (terminal_) (void)std::fputs(kClearLine, stderr);
}

void Progress::Update() {
  const double now = Now();
  if (now < next_) return;
  next_ = now + (terminal_ ? 0.2 : 5);
  const Client::RequestCounts& counts = client_.counts();
  const int64_t failed = counts.failed - before_.failed;
  const std::string line =
      fmt::format("{}: {:.0f} s, {}{} ended, {} failed, {} open", name_, now - start_,
                  counts.completed - before_.completed + failed,
                  requests_ ? fmt::format(" of {}", *requests_) : "", failed, counts.open);
  if (terminal_) {
    (void)std::fputs((kClearLine + line).c_str(), stderr);
  } else {
    spdlog::info("{}", line);
  }
}

}  // namespace tandem::loadgen
