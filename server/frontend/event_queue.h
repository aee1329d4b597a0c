#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "server/api/events.h"

namespace tandem::server {

// Holds one response's events until its client can take them. A choice's deltas are merged while
// they wait, so a slow client costs no more memory than its answer, and holds up nobody.
// Not thread-safe.
class EventQueue {
 public:
  // Without `streaming`, nothing comes out until the response has ended.
  EventQueue(int choices, bool streaming);

  // Each of these returns whether the reader must be woken, because it had nothing to take before.
  // After End or Fail, they do nothing.
  [[nodiscard]] bool Add(ChoiceDelta delta);
  [[nodiscard]] bool End(const Usage& usage) { return Close(ResponseEnd{usage}); }
  [[nodiscard]] bool Fail(const absl::Status& error);

  // Frees the deltas that wait, and ends the response with `error`. Returns false, and does
  // nothing, if it is too late for an error: the reader has begun to take an unstreamed response.
  bool Discard(const absl::Status& error);

  std::optional<Event> Take();

  // The size of the deltas' contents. Those of an unstreamed response still count once they are
  // taken, since the reader keeps them until they are written.
  size_t bytes() const { return bytes_; }

 private:
  bool Close(Event last);

  bool streaming_;
  bool closed_ = false;
  bool taken_ = false;
  size_t bytes_ = 0;
  std::deque<ChoiceDelta> deltas_;
  // Each choice's latest entry in `deltas_`, or null.
  std::vector<ChoiceDelta*> latest_;
  // The end or the error, until it has been taken.
  std::optional<Event> last_;
};

}  // namespace tandem::server
