#include "worker/kv_link.h"

namespace tandem::worker {

absl::StatusOr<transport::Links> OpenKvLinks(const WorkerOptions& options,
                                             const engine::KvCache& kv, transport::Side side) {
  transport::LinkOptions link = options.link;
  link.timeout = options.timeouts.kv_transfer;
  return transport::OpenLinks(link, kv.memory(), side);
}

transport::SequenceBlocks TransferBlocks(const engine::PageLease& lease, int tokens) {
  transport::SequenceBlocks blocks{.state_slot = lease.state_slot()};
  for (const engine::PageId page : lease.pages().first(PagesFor(tokens))) {
    blocks.pages.push_back(static_cast<int>(page));
  }
  return blocks;
}

cluster::KvTarget WriteTarget(const transport::Target& target) {
  cluster::KvTarget message;
  for (const auto& [link, address] : target.endpoints) {
    cluster::KvTarget::Endpoint& endpoint = *message.add_endpoints();
    endpoint.set_link(link);
    endpoint.set_address(address);
  }
  message.set_ticket(static_cast<uint64_t>(target.ticket));
  message.set_skip_pages(target.skip_pages);
  message.set_secret(target.secret);
  return message;
}

transport::Target ReadTarget(const cluster::KvTarget& message) {
  transport::Target target{.ticket = transport::Ticket{message.ticket()},
                           .skip_pages = message.skip_pages(),
                           .secret = message.secret()};
  for (const auto& endpoint : message.endpoints()) {
    target.endpoints.push_back({endpoint.link(), endpoint.address()});
  }
  return target;
}

}  // namespace tandem::worker
