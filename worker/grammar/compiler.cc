#include "worker/grammar/compiler.h"

#include <xgrammar/matcher.h>

#include <algorithm>
#include <exception>
#include <utility>
#include <vector>

namespace tandem::worker {
namespace {

constexpr int64_t kGrammarCacheBytes = int64_t{256} << 20;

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

}  // namespace

GrammarCompiler::GrammarCompiler(cluster::Vocabulary vocabulary, int vocab_size)
    : vocabulary_(std::move(vocabulary)), vocab_size_(vocab_size) {}

GrammarCompiler::~GrammarCompiler() = default;

bool GrammarCompiler::Has(const cluster::Vocabulary& vocabulary) const {
  return vocabulary.bytes() == vocabulary_.bytes() &&
         std::ranges::equal(vocabulary.lengths(), vocabulary_.lengths());
}

absl::StatusOr<std::shared_ptr<xgrammar::GrammarMatcher>> GrammarCompiler::Compile(
    const std::string& grammar) {
  try {
    std::call_once(initialized_, [this] {
      compiler_ = std::make_unique<xgrammar::GrammarCompiler>(
          ReadVocabulary(vocabulary_, vocab_size_), /*max_threads=*/1, /*cache_enabled=*/true,
          kGrammarCacheBytes);
    });
    return std::make_shared<xgrammar::GrammarMatcher>(compiler_->CompileGrammar(grammar));
  } catch (const std::exception& error) {
    return InvalidArgument("the grammar does not compile: {}", error.what());
  }
}

}  // namespace tandem::worker
