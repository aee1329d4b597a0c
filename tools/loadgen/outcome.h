// The record of one request. All times are in seconds, on the clock of Now().
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace tandem::loadgen {

inline double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

struct Usage {
  int input = 0;
  int output = 0;
  std::optional<int> cached;
};

struct Failure {
  // A category such as "HTTP 429". The report counts failures by it.
  std::string cause;
  std::string message;
};

struct Outcome {
  // Records a chunk of the response that has just arrived.
  void Receive(bool has_text, const std::string& finish_reason);

  bool completed() const { return ended && !failure; }

  // The next five functions are valid only for a completed request. Latencies count from `planned`.
  double FirstTokenAt() const { return chunks.empty() ? *last_token : chunks.front(); }
  double Ttft() const { return FirstTokenAt() - planned; }
  double Latency() const { return *last_token - planned; }
  // Unset if the response has fewer than two tokens.
  std::optional<double> Tpot() const;
  // The server's `usage`. Without one, it assumes the requested input and one token for each chunk.
  Usage Tokens() const;

  Usage requested;
  double planned = 0;
  double sent = 0;
  // The arrival times of the chunks that held text.
  std::vector<double> chunks;
  // The arrival time of the last chunk with text or a finish reason. The last token may have no
  // text.
  std::optional<double> last_token;
  // True if the server marked the response as complete.
  bool finished = false;
  std::optional<Usage> usage;
  // Unset while the request is open, and if it was cancelled.
  std::optional<double> ended;
  std::optional<Failure> failure;
};

}  // namespace tandem::loadgen
