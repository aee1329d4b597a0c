// What the receiving ends of all links share.
#pragma once

#include <memory>
#include <unordered_set>

#include "transport/frames.h"
#include "transport/stream_link.h"

namespace tandem::transport {

// Takes one sender's frames. A subclass says how the pages come.
class Intake {
 public:
  Intake(Stream& stream, std::string_view link, TicketTable& tickets)
      : stream_(stream), link_(link), tickets_(tickets) {}
  virtual ~Intake() = default;

  // Returns when the stream has ended or the sender has broken the protocol. The transfers that
  // this sender had begun have then failed, and no others.
  void Run();

 protected:
  Stream& stream() const { return stream_; }

 private:
  virtual absl::Status Begin() { return absl::OkStatus(); }
  // In these two, `pages` is null if the ticket is no longer valid.
  virtual absl::Status TakeClaim(std::shared_ptr<PageGrant> pages);
  virtual absl::Status TakePages(const PageRun& run, PageGrant* pages) = 0;
  // Before a commit.
  virtual absl::Status AwaitPages() { return absl::OkStatus(); }
  virtual void Close() {}

  absl::Status TakeFrame();

  Stream& stream_;
  const std::string_view link_;
  TicketTable& tickets_;
  std::unordered_set<Ticket> begun_;
};

}  // namespace tandem::transport
