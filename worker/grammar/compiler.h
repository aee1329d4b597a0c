#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "base/status.h"
#include "tandem/cluster/worker.pb.h"
#include "worker/grammar/work_meter.h"

namespace xgrammar {
class CompiledGrammar;
class GrammarCompiler;
class TokenizerInfo;
}  // namespace xgrammar

namespace tandem::worker {

struct CompiledGrammar {
  std::shared_ptr<const xgrammar::CompiledGrammar> grammar;
  // An estimate of its memory, with its text.
  size_t bytes = 0;
};

// Puts the owner into a comment on the first line, so that owners' equal grammars differ.
std::string OwnedGrammar(std::string_view owner, const std::string& grammar);

// Compiles grammars for one vocabulary. Rules that recent grammars of the same owner had too, such
// as that of a string, are not compiled again. Thread-safe.
class GrammarCompiler {
 public:
  // This is quick, since the first Compile sorts the vocabulary. `vocab_size` is the model's.
  GrammarCompiler(cluster::Vocabulary vocabulary, int vocab_size);
  ~GrammarCompiler();

  bool Has(const cluster::Vocabulary& vocabulary) const;

  // May take seconds. Returns Cancelled if `meter` interrupts it, and InvalidArgument for a bad
  // grammar.
  absl::StatusOr<CompiledGrammar> Compile(const std::string& grammar, WorkMeter& meter);

 private:
  const cluster::Vocabulary vocabulary_;
  const int vocab_size_;

  std::mutex mutex_;
  std::unique_ptr<xgrammar::TokenizerInfo> tokenizer_;
  // By owner.
  std::map<std::string, std::shared_ptr<xgrammar::GrammarCompiler>> compilers_;
  // What `compilers_` have been given, and so may still hold.
  size_t retained_bytes_ = 0;
  uint64_t compilations_ = 0;
};

}  // namespace tandem::worker
