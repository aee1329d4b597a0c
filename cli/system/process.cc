#include "cli/system/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

namespace tandem::cli {

using transport::Descriptor;

namespace {

// The exit status that a shell reports for a program that it cannot run.
constexpr int kCannotRun = 127;

// Sets `reader` to the non-blocking read end of a new pipe, and returns the write end.
absl::StatusOr<Descriptor> OpenPipe(Descriptor& reader) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    return ResourceExhausted("cannot open a pipe: {}", ErrnoText(errno));
  }
  reader = Descriptor(ends[0]);
  fcntl(reader.get(), F_SETFL, O_NONBLOCK);
  return Descriptor(ends[1]);
}

// Appends the available bytes to `text`, and closes `pipe` at end of file.
void ReadAvailable(Descriptor& pipe, std::string& text) {
  std::array<char, 4096> block;
  while (pipe.valid()) {
    const ssize_t size = read(pipe.get(), block.data(), block.size());
    if (size < 0) return;
    if (size == 0) pipe = Descriptor();
    text.append(block.data(), size);
  }
}

std::vector<std::string> ChildEnvironment(const ProcessOptions& options) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    if (!options.environment.contains(name)) entries.emplace_back(*entry);
  }
  for (const auto& [name, value] : options.environment) {
    if (value) entries.push_back(name + "=" + *value);
  }
  return entries;
}

std::vector<char*> NullTerminated(const std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i) pointers[i] = const_cast<char*>(strings[i].c_str());
  return pointers;
}

// Runs between fork and exec, so it may make only async-signal-safe calls.
[[noreturn]] void BecomeChild(pid_t parent, int out, int err, char** argv, char** envp) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // The parent may have died before the line above.
  if (getppid() != parent) _exit(kCannotRun);
  setpgid(0, 0);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  // Outside the terminal's foreground group, a write could otherwise stop the child.
  (void)std::signal(SIGTTOU, SIG_IGN);
  (void)std::signal(SIGINT, SIG_DFL);
  dup2(out, STDOUT_FILENO);
  if (err >= 0) dup2(err, STDERR_FILENO);
  execve(argv[0], argv, envp);
  _exit(kCannotRun);
}

}  // namespace

std::filesystem::path OwnPath() {
  // It is read only once, because the link changes when a build replaces the file.
  static const std::filesystem::path path = std::filesystem::read_symlink("/proc/self/exe");
  return path;
}

void AwaitReadable(const std::vector<int>& fds, absl::Duration timeout) {
  std::vector<pollfd> polled(fds.size());
  for (size_t i = 0; i < fds.size(); ++i) polled[i] = {.fd = fds[i], .events = POLLIN};
  const int milliseconds =
      timeout == absl::InfiniteDuration() ? -1 : static_cast<int>(ToInt64Milliseconds(timeout));
  while (poll(polled.data(), polled.size(), milliseconds) < 0 && errno == EINTR) {
  }
}

absl::StatusOr<std::unique_ptr<Process>> Process::Start(const ProcessOptions& options) {
  std::unique_ptr<Process> process(new Process);
  ASSIGN_OR_RETURN(const Descriptor out, OpenPipe(process->out_pipe_));
  Descriptor err;
  if (options.capture_stderr) {
    ASSIGN_OR_RETURN(err, OpenPipe(process->err_pipe_));
  }
  const std::vector<std::string> environment = ChildEnvironment(options);
  std::vector<char*> argv = NullTerminated(options.arguments);
  std::vector<char*> envp = NullTerminated(environment);
  // The parent may have left SIGCHLD ignored, and then children would end without an exit status.
  (void)std::signal(SIGCHLD, SIG_DFL);
  const pid_t parent = getpid();
  process->pid_ = fork();
  if (process->pid_ == 0) BecomeChild(parent, out.get(), err.get(), argv.data(), envp.data());
  if (process->pid_ < 0) return ResourceExhausted("cannot start {}: {}", argv[0], ErrnoText(errno));
  return process;
}

Process::~Process() {
  if (pid_ < 0 || !running()) return;
  Signal(SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void Process::Poll() {
  int status = 0;
  // Reading after waitpid ensures that no output from before the child's end is missed.
  if (running() && waitpid(pid_, &status, WNOHANG) == pid_) wait_status_ = status;
  ReadAvailable(out_pipe_, out_);
  ReadAvailable(err_pipe_, err_);
}

void Process::Signal(int number) const {
  if (running()) kill(pid_, number);
}

std::string Process::DescribeEnd() const {
  const int status = wait_status_.value();
  if (WIFEXITED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  return fmt::format("was ended by signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
}

}  // namespace tandem::cli
