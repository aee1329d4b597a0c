// Starts child processes and collects their output.
#pragma once

#include <absl/time/time.h>
#include <sys/types.h>

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "transport/socket.h"

namespace tandem::cli {

// Returns the path of the running binary.
std::filesystem::path OwnPath();

// Returns when one of `fds` is readable or `timeout` has passed. Negative descriptors are ignored.
void AwaitReadable(const std::vector<int>& fds, absl::Duration timeout);

struct ProcessOptions {
  // The program's path, and then its arguments.
  std::vector<std::string> arguments;
  // Changes to the inherited environment. An entry without a value removes the variable.
  std::map<std::string, std::optional<std::string>> environment;
  // If this is false, the child writes to this process's stderr.
  bool capture_stderr = true;
};

// A child whose output is collected. It is killed when this object is destroyed, and also when the
// thread that started it ends in any way, SIGKILL included. It has a process group of its own, so
// Ctrl-C reaches only its parent. Not thread-safe.
class Process {
 public:
  static absl::StatusOr<std::unique_ptr<Process>> Start(const ProcessOptions& options);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  // Appends what the child has written to out() and err(), and notices its end. Never blocks.
  void Poll();
  // These descriptors become readable when Poll has output to collect.
  std::vector<int> fds() const { return {out_pipe_.get(), err_pipe_.get()}; }

  // The caller may erase what it has used.
  std::string& out() { return out_; }
  std::string& err() { return err_; }

  void Signal(int number) const;
  // False once Poll has seen the end, and has collected all output.
  bool running() const { return !wait_status_; }
  bool succeeded() const { return wait_status_ == 0; }
  // Returns text such as "exited with status 1". Call it only after the child has ended.
  std::string DescribeEnd() const;

 private:
  Process() = default;

  pid_t pid_ = -1;
  std::optional<int> wait_status_;
  transport::Descriptor out_pipe_;
  transport::Descriptor err_pipe_;
  std::string out_;
  std::string err_;
};

}  // namespace tandem::cli
