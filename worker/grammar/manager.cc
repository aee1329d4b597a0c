#include "worker/grammar/manager.h"

#include <utility>

namespace tandem::worker {
namespace {

constexpr int kCompileThreads = 4;
constexpr int kMaskThreads = 4;
// A first guess at a compilation's work, from the length of the grammar's text.
constexpr int64_t kCompileWorkPerByte = kWorkPerMillisecond / 100;

}  // namespace

GrammarManager::GrammarManager(Inbox& inbox, int vocab_size, const GrammarLimits& limits)
    : inbox_(inbox),
      vocab_size_(vocab_size),
      limits_(limits),
      spare_work_(limits.work_per_step),
      compile_pool_(kCompileThreads, limits.light_compilation),
      mask_pool_(kMaskThreads, limits.light_mask),
      step_jobs_(limits.step_threads) {}

void GrammarManager::SetVocabulary(const cluster::Vocabulary& vocabulary) {
  if (compiler_ != nullptr && compiler_->Has(vocabulary)) return;
  compiler_ = std::make_shared<GrammarCompiler>(vocabulary, vocab_size_);
  in_use_.clear();
  cached_.clear();
  cache_.clear();
  cache_bytes_ = 0;
}

absl::Status GrammarManager::Prepare(const Sequence& sequence, const std::string& grammar,
                                     std::string_view cache_owner) {
  if (grammar.empty()) return absl::OkStatus();
  if (compiler_ == nullptr) return InvalidArgument("a grammar came before the vocabulary");
  sequence.matcher->SetGrammar(*this, OwnedGrammar(cache_owner, grammar));
  return absl::OkStatus();
}

GrammarManager::Counts GrammarManager::counts() const {
  return {compile_pool_.counts(), mask_pool_.counts(), step_work_, cache_bytes_, in_use_bytes_};
}

std::shared_ptr<GrammarInUse> GrammarManager::Use(std::string text) {
  if (const auto found = in_use_.find(text); found != in_use_.end()) return found->second.lock();
  std::shared_ptr<GrammarInUse> grammar(
      new GrammarInUse{std::make_shared<std::string>(std::move(text)), compiler_},
      [this](GrammarInUse* unused) { OnUnused(*std::unique_ptr<GrammarInUse>(unused)); });
  in_use_.emplace(*grammar->text, grammar);
  if (const auto cached = cached_.extract(*grammar->text)) {
    OnCompiled(*grammar, cached.mapped()->compiled);
    cache_bytes_ -= cached.mapped()->compiled.bytes;
    cache_.erase(cached.mapped());
  } else {
    Compile(grammar);
  }
  return grammar;
}

void GrammarManager::Compile(const std::shared_ptr<GrammarInUse>& grammar) {
  auto run = [this, text = grammar->text, compiler = compiler_,
              target = std::weak_ptr(grammar)](WorkMeter& meter) {
    absl::StatusOr<CompiledGrammar> compiled = compiler->Compile(*text, meter);
    if (absl::IsCancelled(compiled.status())) return false;
    inbox_.Post([this, target, compiled = std::move(compiled)] {
      if (const auto wanted = target.lock()) OnCompiled(*wanted, compiled);
    });
    return true;
  };
  compile_pool_.Submit({kCompileWorkPerByte * std::ssize(*grammar->text), grammar->stop.get_token(),
                        std::move(run)});
}

void GrammarManager::OnCompiled(GrammarInUse& grammar,
                                const absl::StatusOr<CompiledGrammar>& compiled) {
  grammar.status = compiled.status();
  if (!compiled.ok()) return;
  grammar.shared = std::make_shared<SharedGrammar>(*compiled);
  in_use_bytes_ += compiled->bytes;
  compile_pool_.HoldHeavyJobs(in_use_bytes_ > limits_.in_use_bytes);
}

void GrammarManager::OnUnused(GrammarInUse& grammar) {
  grammar.stop.request_stop();
  const bool current = grammar.compiler == compiler_;
  if (current) in_use_.erase(*grammar.text);
  if (grammar.shared == nullptr) return;
  const CompiledGrammar& compiled = grammar.shared->compiled;
  in_use_bytes_ -= compiled.bytes;
  compile_pool_.HoldHeavyJobs(in_use_bytes_ > limits_.in_use_bytes);
  if (!current) return;
  cached_.emplace(*grammar.text, cache_.insert(cache_.end(), {grammar.text, compiled}));
  for (cache_bytes_ += compiled.bytes; cache_bytes_ > limits_.cache_bytes; cache_.pop_front()) {
    cache_bytes_ -= cache_.front().compiled.bytes;
    cached_.erase(*cache_.front().text);
  }
}

}  // namespace tandem::worker
