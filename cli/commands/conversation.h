#pragma once

#include <memory>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "cli/flags/settings.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace tandem::cli {

// A chat with a router. Its answers stream to stdout. Not thread-safe.
class Conversation {
 public:
  static absl::StatusOr<Conversation> Open(const tools::ClientOptions& client,
                                           const ChatOptions& options);

  // Prints the answer and a newline. A turn that fails or is cancelled is left out of the history.
  absl::Status Ask(const std::string& question, const std::stop_token& cancel = {});

 private:
  struct Turn {
    std::string role;
    std::string content;
  };

  Conversation(Address server, ChatOptions options, std::shared_ptr<grpc::Channel> channel)
      : server_(std::move(server)), options_(std::move(options)), channel_(std::move(channel)) {}

  absl::StatusOr<std::string> StreamAnswer(const std::stop_token& cancel) const;

  Address server_;
  ChatOptions options_;
  std::shared_ptr<grpc::Channel> channel_;
  std::vector<Turn> turns_;
};

}  // namespace tandem::cli
