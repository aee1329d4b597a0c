#pragma once

#include <deque>
#include <random>

#include "transport/kv/link.h"

namespace tandem::simulation {

// A KV link whose bytes move only when they are told to, also after their sender has died.
class Network final : public transport::Link {
 public:
  std::string_view name() const override { return "tcp"; }
  absl::StatusOr<std::unique_ptr<transport::Listener>> Listen(
      const transport::ListenAddress& address, const std::string& secret,
      transport::TicketTable& tickets) const override;
  absl::StatusOr<std::unique_ptr<transport::Connection>> Connect(
      const transport::GateAddress& receiver, const KvMemory& memory,
      const std::stop_token& stop) const override;

  // Each of these picks a connection at random, and delivers one packet on it or breaks it.
  void Deliver(std::mt19937& random);
  void Break(std::mt19937& random);

  // The blocks that arrived when their ticket was no longer valid.
  int late_writes() const { return state_.late_writes; }

 private:
  class Receiver;
  class Sender;

  // A range's header, one of its blocks, or an abort if it has neither.
  struct Packet {
    transport::TransferId id;
    transport::BlockRange range;
    std::vector<std::byte> block;
  };
  struct Channel {
    void DeliverOne(int& late_writes);
    void End();

    // Null once it has ended.
    transport::TicketTable* tickets;
    bool sender_gone = false;
    std::deque<Packet> packets;
    std::shared_ptr<transport::BlockGrant> writing;
    // In the order in which they began, since tickets differ from run to run.
    std::vector<transport::TransferId> begun;
  };
  struct State {
    std::vector<transport::TicketTable*> receivers;
    std::vector<std::shared_ptr<Channel>> connections;
    int late_writes = 0;
  };

  mutable State state_;
};

}  // namespace tandem::simulation
