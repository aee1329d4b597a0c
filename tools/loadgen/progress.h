#pragma once

#include <optional>
#include <string>

#include "tools/loadgen/client.h"

namespace tandem::loadgen {

// Shows a run's progress on stderr. On a terminal it rewrites one line; otherwise it logs a line
// every five seconds. A log level above info turns it off.
class Progress {
 public:
  // Counts only the requests that end from now on. `requests` is how many the run will send, if
  // that is known. `client` must outlive this object.
  Progress(std::string name, std::optional<int> requests, const Client& client);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void Update();

 private:
  std::string name_;
  std::optional<int> requests_;
  const Client& client_;
  Client::RequestCounts before_;
  bool terminal_;
  double start_ = Now();
  double next_ = start_;
};

}  // namespace tandem::loadgen
