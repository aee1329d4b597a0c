#include "worker/grammar/manager.h"

#include <algorithm>
#include <utility>

namespace tandem::worker {
namespace {

constexpr size_t kGrammarThreads = 4;

}  // namespace

void GrammarManager::SetVocabulary(const cluster::Vocabulary& vocabulary) {
  if (compiler_ != nullptr && compiler_->Has(vocabulary)) return;
  compiler_ = std::make_shared<GrammarCompiler>(vocabulary, vocab_size_);
}

absl::Status GrammarManager::Prepare(const Sequence& sequence, const std::string& grammar) {
  if (grammar.empty()) return absl::OkStatus();
  if (compiler_ == nullptr) return InvalidArgument("a grammar came before the vocabulary");
  const std::span<const Token> answer = sequence.answer();
  auto job = std::make_shared<Job>(
      Job{compiler_, grammar, {answer.begin(), answer.end()}, *sequence.matcher, sequence.matcher});
  const std::lock_guard lock(mutex_);
  std::erase_if(jobs_, [](const auto& each) { return each->target.expired(); });
  jobs_.push_back(std::move(job));
  if (threads_.size() < std::min(kGrammarThreads, compiling_.size() + jobs_.size())) {
    threads_.emplace_back([this](const std::stop_token& stop) { Work(stop); });
  }
  changed_.notify_one();
  return absl::OkStatus();
}

void GrammarManager::Work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const auto next = [this] {
    return std::ranges::find_if(jobs_,
                                [this](auto& job) { return !compiling_.contains(job->grammar); });
  };
  while (changed_.wait(lock, stop, [&] { return next() != jobs_.end(); })) {
    if (stop.stop_requested()) return;
    const std::shared_ptr<Job> job = *next();
    std::erase(jobs_, job);
    if (job->target.expired()) continue;
    const auto held = compiling_.insert(job->grammar).first;
    lock.unlock();
    job->matcher.Start(job->compiler->Compile(job->grammar));
    job->matcher.Advance(job->answer);
    inbox_.Post([job] {
      if (const auto target = job->target.lock()) *target = std::move(job->matcher);
    });
    lock.lock();
    compiling_.erase(held);
  }
}

}  // namespace tandem::worker
