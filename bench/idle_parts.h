// An engine and a link that do no work, so that what is left is a worker's bookkeeping.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "transport/kv/link.h"

namespace tandem::bench {

// It samples token 0, and a page of its KV is one byte in each layer.
class IdleEngine final : public engine::Engine {
 public:
  explicit IdleEngine(int pages)
      : memory_(Layout().MemoryBytes(pages, 0)), kv_(Layout(), memory_, pages, 0) {}

  const engine::ModelInfo& info() const override { return info_; }
  engine::KvCache& kv() override { return kv_; }
  engine::Drafter* drafter() override { return nullptr; }
  engine::ExpertReport TakeExpertReport() override { return {}; }
  engine::StepMetadata Describe(const engine::StepInput&) override { return {}; }

  absl::StatusOr<std::unique_ptr<engine::StepHandle>> Launch(const engine::StepInput& input,
                                                             const engine::StepMetadata&) override {
    for (int group = 0; group < kLayers && input.on_cache_written; ++group) {
      input.on_cache_written(group);
    }
    auto handle = std::make_unique<Handle>();
    for (const auto& sequence : input.sequences) handle->samples += sequence.samples.size();
    return handle;
  }

 private:
  struct Handle final : engine::StepHandle {
    absl::StatusOr<std::vector<engine::Sampled>> Wait() override {
      return std::vector<engine::Sampled>(samples);
    }

    size_t samples = 0;
  };

  // As many as SmolLM2 has.
  static constexpr int kLayers = 30;

  static CacheLayout Layout() {
    const CacheGroup group{.format = "idle", .row_bytes = 1, .tokens_per_row = kPageTokens};
    return CacheLayout(std::vector(kLayers, group));
  }

  const engine::ModelInfo info_{.vocab_size = 1 << 30, .max_positions = 1 << 20};
  std::vector<std::byte> memory_;
  engine::KvCache kv_;
};

// It tells a receiver in the same process of pages, and moves none.
class IdleLink final : public transport::Link {
 public:
  std::string_view name() const override { return "idle"; }

  absl::StatusOr<std::unique_ptr<transport::Listener>> Listen(
      const transport::ListenAddress&, const std::string&,
      transport::TicketTable& tickets) const override {
    receivers_.push_back(&tickets);
    return std::make_unique<Listener>(receivers_.size() - 1);
  }

  absl::StatusOr<std::unique_ptr<transport::Connection>> Connect(
      const transport::GateAddress& receiver, const KvMemory&,
      const std::stop_token&) const override {
    return std::make_unique<Connection>(*receivers_.at(std::stoi(receiver.address)));
  }

 private:
  struct Listener final : transport::Listener {
    explicit Listener(size_t number) : number(number) {}
    std::string address() const override { return std::to_string(number); }

    const size_t number;
  };

  struct Connection final : transport::Connection {
    explicit Connection(transport::TicketTable& tickets) : tickets(tickets) {}
    absl::Status Send(transport::TransferId id, const transport::BlockRange& range,
                      transport::BlockGrant&) override {
      return tickets.Accept(id, range).status();
    }
    absl::StatusOr<bool> Commit(transport::TransferId id, int pages_in_parts) override {
      return tickets.Commit(id, pages_in_parts, "idle");
    }
    absl::Status Abort(transport::TransferId) override { return absl::OkStatus(); }
    bool Alive() override { return true; }
    void Interrupt() override {}

    transport::TicketTable& tickets;
  };

  mutable std::vector<transport::TicketTable*> receivers_;
};

}  // namespace tandem::bench
