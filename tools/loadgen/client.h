// The interface of the gRPC and HTTP clients. A client drives any number of streaming requests to
// one server, all on the caller's thread.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "base/status.h"
#include "tools/common/client_options.h"
#include "tools/loadgen/options.h"
#include "tools/loadgen/outcome.h"

namespace tandem::loadgen {

// Returns true once the user has asked to stop, and from then on.
using Interrupted = std::function<bool()>;

// Not thread-safe. The destructor cancels all open requests.
class Client {
 public:
  struct RequestCounts {
    int64_t open = 0;
    int64_t completed = 0;
    int64_t failed = 0;
  };

  explicit Client(Interrupted interrupted) : interrupted_(std::move(interrupted)) {}
  virtual ~Client() = default;

  // The next three functions block. Call them only while no request is open.
  // SendAndWait sends one request and returns its outcome. It fails only if it is interrupted.
  absl::StatusOr<Outcome> SendAndWait(std::string body);
  // Returns the name of the model that the server serves.
  virtual absl::StatusOr<std::string> Model() = 0;
  // Returns the number of devices that a tandem router's workers use.
  virtual absl::StatusOr<int> Devices() = 0;

  // `body` is a streaming request in OpenAI's JSON format. `outcome` must not move until the
  // request has ended or is cancelled.
  void Send(std::string body, Outcome& outcome);
  // Advances all streams. Returns when something has happened, or at most 1 ms after `seconds`.
  virtual void Poll(double seconds) = 0;
  // Cancels the open requests without touching their outcomes. Nothing may be sent afterwards.
  virtual void CancelAll() = 0;

  const RequestCounts& counts() const { return counts_; }
  bool interrupted() const { return interrupted_(); }

 protected:
  virtual void Begin(std::string body, Outcome& outcome) = 0;
  // Ends a request. If the outcome already has a failure, that one is kept instead of `failure`.
  void End(Outcome& outcome, std::optional<Failure> failure);

 private:
  Interrupted interrupted_;
  RequestCounts counts_;
};

absl::StatusOr<std::unique_ptr<Client>> OpenGrpcClient(const Options& options,
                                                       const tools::ClientOptions& server,
                                                       Interrupted interrupted);
// `options.url` must be set.
absl::StatusOr<std::unique_ptr<Client>> OpenHttpClient(const Options& options,
                                                       const access::Options& access,
                                                       Interrupted interrupted);

// The error for a user who stops the command before anything was measured.
absl::Status InterruptedEarly();
// Converts the outcome of a probe request, which is sent before the load, to a status.
absl::Status ProbeStatus(const Outcome& outcome);

// Makes a server's message safe to print: one short line of UTF-8 with no control characters.
std::string OneLine(std::string_view text);

}  // namespace tandem::loadgen
