#include "worker/grammar/compiler.h"

#include <xgrammar/compiler.h>

#include <algorithm>
#include <exception>
#include <utility>
#include <vector>

#include "worker/grammar/parser.h"

namespace tandem::worker {
namespace {

// XGrammar has one switch and one size for two caches. A third of the size is for the cache of
// rules, which is wanted. The cache of whole grammars is not: it keeps a cancelled compilation as
// that grammar's result, and does not count its keys. So each compilation gets a key of its own,
// and XGrammar's compilers are replaced once they may hold kMaxRetainedBytes of grammars.
constexpr int64_t kXGrammarCacheBytes = int64_t{192} << 20;
constexpr size_t kMaxRetainedBytes = size_t{64} << 20;
constexpr size_t kBytesPerKey = 1024;

xgrammar::TokenizerInfo ReadVocabulary(const cluster::Vocabulary& vocabulary, int vocab_size) {
  std::vector<std::string> tokens;
  std::string_view bytes = vocabulary.bytes();
  for (const uint32_t length : vocabulary.lengths()) {
    bytes.remove_prefix(tokens.emplace_back(bytes.substr(0, length)).size());
  }
  tokens.resize(vocab_size);
  // XGrammar is given no stop tokens, since each answer has its own.
  return {tokens, xgrammar::VocabType::RAW, vocab_size, std::vector<int32_t>()};
}

std::string OwnerLineOf(const std::string& grammar) {
  return grammar.starts_with('#') ? grammar.substr(0, grammar.find('\n')) : "";
}

}  // namespace

std::string OwnedGrammar(std::string_view owner, const std::string& grammar) {
  return owner.empty() ? grammar : fmt::format("# {}\n{}", owner, grammar);
}

GrammarCompiler::GrammarCompiler(cluster::Vocabulary vocabulary, int vocab_size)
    : vocabulary_(std::move(vocabulary)), vocab_size_(vocab_size) {}

GrammarCompiler::~GrammarCompiler() = default;

bool GrammarCompiler::Has(const cluster::Vocabulary& vocabulary) const {
  return vocabulary.bytes() == vocabulary_.bytes() &&
         std::ranges::equal(vocabulary.lengths(), vocabulary_.lengths());
}

absl::StatusOr<CompiledGrammar> GrammarCompiler::Compile(const std::string& grammar,
                                                         WorkMeter& meter) try {
  std::unique_lock lock(mutex_);
  if (tokenizer_ == nullptr) {
    tokenizer_ =
        std::make_unique<xgrammar::TokenizerInfo>(ReadVocabulary(vocabulary_, vocab_size_));
  }
  if (retained_bytes_ > kMaxRetainedBytes) {
    compilers_.clear();
    retained_bytes_ = 0;
  }
  std::shared_ptr<xgrammar::GrammarCompiler>& of_owner = compilers_[OwnerLineOf(grammar)];
  if (of_owner == nullptr) {
    of_owner = std::make_shared<xgrammar::GrammarCompiler>(
        *tokenizer_, /*max_threads=*/1, /*cache_enabled=*/true, kXGrammarCacheBytes);
  }
  const std::shared_ptr<xgrammar::GrammarCompiler> compiler = of_owner;
  const std::string key = fmt::format("{}\n# {}\n", grammar, ++compilations_);
  retained_bytes_ += key.size() + kBytesPerKey;
  lock.unlock();

  const MeteredScope scope(meter);
  auto compiled = std::make_shared<xgrammar::CompiledGrammar>(compiler->CompileGrammar(key));
  // XGrammar's figure leaves out the nodes of its hash tables, which are about as much again.
  const size_t bytes = 2 * compiled->MemorySizeBytes() + grammar.size();
  lock.lock();
  retained_bytes_ += bytes;
  return CompiledGrammar{std::move(compiled), bytes};
} catch (const WorkMeter::Interrupted&) {
  return absl::CancelledError("the compilation was interrupted");
} catch (const std::exception& error) {
  return InvalidArgument("the grammar does not compile: {}", error.what());
}

}  // namespace tandem::worker
