#pragma once

#include "server/lifecycle/types.h"

namespace tandem::server {

// Takes the token outputs of one call's requests from the life cycle. Must be thread-safe.
class OutputSink {
 public:
  // What the caller of Push must do next.
  struct Actions {
    // Cancel the request: its text has ended, at a stop string for example, before its tokens did.
    bool cancel = false;
    // Call Wake, now or after Postpone.
    bool wake = false;
  };

  virtual ~OutputSink() = default;

  // Is called with no lock held, so outputs may come in another order than TokenOutput::index.
  [[nodiscard]] virtual Actions Push(int choice, TokenOutput output) = 0;
  // Announces a Wake that comes later. Until then, a stream's text gathers and is not read.
  virtual void Postpone() = 0;
  // Has the reader write to its client, perhaps on the calling thread.
  virtual void Wake() = 0;
  // Whether the reader has gone. Is called under the life cycle's lock, so it must not block.
  virtual bool closed() const = 0;
};

}  // namespace tandem::server
