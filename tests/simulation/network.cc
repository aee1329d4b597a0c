#include "tests/simulation/network.h"

#include <algorithm>

namespace tandem::simulation {

using transport::TransferId;

class Network::Receiver final : public transport::Listener {
 public:
  Receiver(State& state, transport::TicketTable& tickets)
      : state_(state), number_(state.receivers.size()) {
    state.receivers.push_back(&tickets);
  }
  ~Receiver() override {
    for (const auto& connection : state_.connections) {
      if (connection->tickets == state_.receivers[number_]) connection->End();
    }
    state_.receivers[number_] = nullptr;
  }

  std::string address() const override { return std::to_string(number_); }

 private:
  State& state_;
  size_t number_;
};

class Network::Sender final : public transport::Connection {
 public:
  Sender(State& state, transport::TicketTable& tickets)
      : state_(state), connection_(state.connections.emplace_back(new Channel{&tickets})) {}
  ~Sender() override { connection_->sender_gone = true; }

  absl::Status Send(TransferId id, const transport::BlockRange& range,
                    transport::BlockGrant& grant) override {
    RETURN_IF_ERROR(Put({id, range}));
    for (int index = range.first; index < range.first + range.count; ++index) {
      grant.WithBlock(range.group, index, {}, [&](std::span<std::byte> block) {
        connection_->packets.push_back({id, {range.group, index}, {block.begin(), block.end()}});
      });
    }
    return absl::OkStatus();
  }

  absl::StatusOr<bool> Commit(TransferId id, int pages_in_parts) override {
    if (!Alive()) return Unavailable("the link broke");
    while (!connection_->packets.empty()) connection_->DeliverOne(state_.late_writes);
    std::erase(connection_->begun, id);
    return connection_->tickets->Commit(id, pages_in_parts, "tcp");
  }

  absl::Status Abort(TransferId id) override { return Put({id}); }
  bool Alive() override { return connection_->tickets != nullptr; }
  void Interrupt() override {}

 private:
  absl::Status Put(Packet packet) {
    if (!Alive()) return Unavailable("the link broke");
    connection_->packets.push_back(std::move(packet));
    return absl::OkStatus();
  }

  State& state_;
  const std::shared_ptr<Channel> connection_;
};

void Network::Channel::DeliverOne(int& late_writes) {
  const Packet packet = std::move(packets.front());
  packets.pop_front();
  if (!packet.block.empty()) {
    if (writing == nullptr || writing->revoked()) ++late_writes;
    if (writing == nullptr) return;
    writing->WithBlock(packet.range.group, packet.range.first, {}, [&](std::span<std::byte> block) {
      std::copy_n(packet.block.begin(), block.size(), block.begin());
    });
  } else if (packet.range.count > 0) {
    writing = tickets->Accept(packet.id, packet.range).value();
    begun.push_back(packet.id);
  } else {
    tickets->Fail(packet.id.ticket, absl::CancelledError("the sender gave up"));
  }
}

void Network::Channel::End() {
  for (const TransferId id : begun) tickets->Fail(id.ticket, Unavailable("the link broke"));
  *this = {nullptr};
}

absl::StatusOr<std::unique_ptr<transport::Listener>> Network::Listen(
    const transport::ListenAddress& /*address*/, const std::string& /*secret*/,
    transport::TicketTable& tickets) const {
  return std::make_unique<Receiver>(state_, tickets);
}

absl::StatusOr<std::unique_ptr<transport::Connection>> Network::Connect(
    const transport::GateAddress& receiver, const KvMemory& /*memory*/,
    const std::stop_token& /*stop*/) const {
  transport::TicketTable* tickets = state_.receivers[std::stoi(receiver.address)];
  if (tickets == nullptr) return Unavailable("the receiver is gone");
  return std::make_unique<Sender>(state_, *tickets);
}

void Network::Deliver(std::mt19937& random) {
  std::erase_if(state_.connections, [](const auto& each) { return each->tickets == nullptr; });
  if (state_.connections.empty()) return;
  Channel& connection = *state_.connections[random() % state_.connections.size()];
  if (!connection.packets.empty()) return connection.DeliverOne(state_.late_writes);
  if (connection.sender_gone) connection.End();
}

void Network::Break(std::mt19937& random) {
  if (!state_.connections.empty()) state_.connections[random() % state_.connections.size()]->End();
}

}  // namespace tandem::simulation
