#include "tests/engine/support/unit_driver.h"

#include <algorithm>
#include <thread>

#include "tests/engine/support/driver.h"
#include "transport/ep/tcp_process_group.h"

namespace tandem::engine {
namespace {

// Agrees on each step with the other ranks, and adds the empty steps and proposals that keep this
// rank together with them.
class Lockstep final : public Engine, Drafter {
 public:
  Lockstep(std::unique_ptr<Engine> engine, ep::ProcessGroup& group)
      : engine_(std::move(engine)), group_(group) {}

  const ModelInfo& info() const override { return engine_->info(); }
  KvCache& kv() override { return engine_->kv(); }
  Drafter* drafter() override { return engine_->drafter() != nullptr ? this : nullptr; }
  ExpertReport TakeExpertReport() override { return engine_->TakeExpertReport(); }

  // Returns the whole unit's metadata.
  StepMetadata Describe(const StepInput& input) override {
    if (std::exchange(owes_proposal_, drafter() != nullptr)) RunDrafter(*engine_, {});
    const std::vector<StepMetadata> all = ep::AllGather(group_, engine_->Describe(input)).value();
    StepMetadata unit;
    for (const StepMetadata& rank : all) unit.Merge(rank);
    return unit;
  }

  absl::StatusOr<std::unique_ptr<StepHandle>> Launch(const StepInput& input,
                                                     const StepMetadata& unit) override {
    return engine_->Launch(input, unit);
  }

  int lookahead_tokens() const override { return engine_->drafter()->lookahead_tokens(); }
  int ExtraPositions(int drafts) const override {
    return engine_->drafter()->ExtraPositions(drafts);
  }
  absl::StatusOr<std::unique_ptr<StepHandle>> Propose(
      std::span<const DraftRequest> requests) override {
    owes_proposal_ = false;
    return engine_->drafter()->Propose(requests);
  }

  void ServeOthers() {
    for (StepMetadata unit = Describe({}); unit.sequences > 0; unit = Describe({})) {
      ThrowIfError(Launch({}, unit).value()->Wait().status());
    }
  }

 private:
  const std::unique_ptr<Engine> engine_;
  ep::ProcessGroup& group_;
  bool owes_proposal_ = false;
};

}  // namespace

void RunUnit(int ranks, const EngineOptions& options,
             const std::function<void(int rank, Engine&)>& body,
             const std::function<ep::ProcessGroup*(ep::ProcessGroup&)>& wrap) {
  const auto groups = ep::TcpProcessGroup::InOneProcess(ranks).value();
  std::vector<std::jthread> threads;
  for (const auto& group : groups) {
    EngineOptions own = options;
    own.threads = 1;
    own.kv_memory = 8 << 20;
    own.unit.group = wrap ? wrap(*group) : group.get();
    threads.emplace_back([&, own] {
      Lockstep engine(LoadPoisoned(own), *group);
      body(group->rank(), engine);
      engine.ServeOthers();
    });
  }
}

}  // namespace tandem::engine
