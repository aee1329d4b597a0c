#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "base/status.h"
#include "tandem/cluster/worker.pb.h"

namespace xgrammar {
class GrammarCompiler;
class GrammarMatcher;
}  // namespace xgrammar

namespace tandem::worker {

// Compiles grammars for one vocabulary, and caches the most recent ones. Thread-safe.
class GrammarCompiler {
 public:
  // This is quick, since the first Compile sorts the vocabulary. `vocab_size` is the model's.
  GrammarCompiler(cluster::Vocabulary vocabulary, int vocab_size);
  ~GrammarCompiler();

  bool Has(const cluster::Vocabulary& vocabulary) const;

  // A new matcher at the grammar's start, or InvalidArgument. May take seconds.
  absl::StatusOr<std::shared_ptr<xgrammar::GrammarMatcher>> Compile(const std::string& grammar);

 private:
  const cluster::Vocabulary vocabulary_;
  const int vocab_size_;
  std::once_flag initialized_;
  std::unique_ptr<xgrammar::GrammarCompiler> compiler_;
};

}  // namespace tandem::worker
