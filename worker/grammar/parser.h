// XGrammar's Earley parser, with its work counted and its memory bounded. parser.cc is the only
// file that uses XGrammar's private headers, so it must be reread when XGrammar is upgraded.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "base/token.h"
#include "worker/grammar/work_meter.h"

namespace xgrammar {
class CompiledGrammar;
class EarleyParser;
class GrammarMatcher;
}  // namespace xgrammar

namespace tandem::worker {

// While one exists, all parsing by XGrammar on its thread is counted by `meter`, and may be
// interrupted by it. That includes the parsing that compiles a grammar.
class MeteredScope {
 public:
  explicit MeteredScope(WorkMeter& meter);
  ~MeteredScope();
  MeteredScope(const MeteredScope&) = delete;
  MeteredScope& operator=(const MeteredScope&) = delete;
};

// For each rule that it meets, a parser fills a table with a byte for each state of the whole
// grammar, which can add up to hundreds of megabytes. The parsers of one grammar borrow these
// tables from here for the length of a call, so that no sequence has its own. Thread-safe.
class ParserTables {
 public:
  // A set of tables that has grown beyond this is dropped.
  static constexpr size_t kMaxBytes = size_t{8} << 20;

 private:
  friend class Parser;
  struct Tables {
    std::vector<std::vector<uint8_t>> of_rule;
    int64_t work_since_measured = 0;
  };

  std::mutex mutex_;
  std::vector<Tables> spare_;
};

// One answer's place in a grammar. A call that is given a meter may throw WorkMeter::Interrupted,
// and can then be made again. XGrammar throws std::exception if a check of its own fails. Not
// thread-safe.
class Parser {
 public:
  // `tables` belong to `grammar`, and must outlive the parser.
  Parser(const xgrammar::CompiledGrammar& grammar, ParserTables& tables, WorkMeter& meter);
  ~Parser();

  // Returns false, and changes nothing, if the grammar does not allow the token.
  bool Accept(Token token, WorkMeter& meter);
  // Undoes the last `tokens` calls of Accept. They must have come after the last Compact.
  void Rollback(int tokens);
  // Sets a bit for each token that may come next.
  void FillMask(std::span<uint32_t> mask, WorkMeter& meter);
  // Whether the tokens so far are a whole sentence of the grammar.
  bool completed() const;

  // How many Earley items are stored, of about 44 bytes each. Each byte of the answer adds some.
  int64_t items() const;
  // Drops the items that no later token can need. What is left grows only with the depth of the
  // answer's nesting, and with the number of branches that are still open.
  void Compact(WorkMeter& meter);
  // Two parsers of one grammar that have equal keys allow the same tokens.
  std::string Key(WorkMeter& meter) const;

 private:
  class Call;

  ParserTables& tables_;
  std::unique_ptr<xgrammar::GrammarMatcher> matcher_;
  // The base of the matcher's implementation.
  xgrammar::EarleyParser* earley_ = nullptr;
  int vocab_size_ = 0;
  int longest_token_ = 0;
};

}  // namespace tandem::worker
