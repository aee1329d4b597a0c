// This file is compiled with -fno-access-control, so that it can read the parser's chart. The
// linker sends XGrammar's own calls of its parser through the Counted functions below: see
// cmake/xgrammar.cmake.
#include "worker/grammar/parser.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>
#include <earley_parser.h>
#include <tokenizer_info_impl.h>
#include <xgrammar/matcher.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

namespace tandem::worker {
namespace {

using xgrammar::EarleyParser;
using Item = xgrammar::ParserState;
// An item that goes on once the rule with this id is complete.
using WaitingItem = std::pair<int32_t, Item>;

thread_local WorkMeter* thread_meter = nullptr;
// Compiling has no limit that needs the count of wide rows, which would slow it down.
thread_local bool counts_wide_rows = false;
thread_local EarleyParser* newest_parser = nullptr;

// The items that can take the next byte.
auto ScanningItems(const EarleyParser& parser) {
  return parser.scanable_state_history_[parser.scanable_state_history_.size() - 1];
}

// The work of building the chart's last row, which has just been done.
int64_t WorkOfLastRow(const EarleyParser& parser) {
  const int last = parser.rule_id_to_completable_states_.size() - 1;
  const auto waiting = parser.rule_id_to_completable_states_[last];
  const int64_t visited = parser.tmp_states_visited_in_queue_.size_;
  const int64_t linear = 3 + 3 * visited + waiting.size();
  if (visited + waiting.size() < 16) return linear;
  if (!counts_wide_rows) return linear + 4 * visited;
  // An item that is inherited from an earlier row is compared with all the others of this row.
  const int64_t inherited = std::ranges::count_if(
      waiting, [&](const WaitingItem& each) { return each.second.rule_start_pos != last; });
  // Completing a rule, or ending it with a call of another, reads the row in which it began.
  int64_t reread = 0;
  const auto count = [&](const Item& item) {
    if (item.rule_start_pos == Item::kNoPrevInputPos || item.rule_start_pos == last) return;
    reread += parser.rule_id_to_completable_states_[item.rule_start_pos].size();
  };
  const xgrammar::RepeatDetector& seen = parser.tmp_states_visited_in_queue_;
  if (visited > seen.transition_threshold_) {
    std::ranges::for_each(seen.visited_set_, count);
  } else {
    std::for_each_n(seen.visited_vector_.begin(), visited, count);
  }
  return linear + 4 * visited + (inherited * waiting.size() + reread) / 16;
}

bool CountRow(const EarleyParser& parser, auto advance) {
  WorkMeter* const meter = thread_meter;
  if (meter == nullptr) return advance();
  meter->Reserve(2 + 2 * ScanningItems(parser).size());
  const bool accepted = advance();
  if (accepted) meter->Add(WorkOfLastRow(parser));
  return accepted;
}

// The part of a chart that later bytes can still reach, with its rows numbered from 0 again.
struct LiveChart {
  std::vector<Item> scanning;
  xgrammar::Compact2DArray<WaitingItem> waiting;
};

LiveChart FindLive(const EarleyParser& parser) {
  const auto& rows = parser.rule_id_to_completable_states_;
  const auto scanning = ScanningItems(parser);
  // For each row that has been reached: its new number, and which of its items are live.
  struct Row {
    int number = 0;
    std::vector<bool> live;
  };
  std::map<int, Row> reached;
  // The places of the items that wait for a rule in a row, until they are found to be live.
  absl::flat_hash_map<std::pair<int, int>, absl::InlinedVector<int, 2>> waiting_for;
  const auto reach = [&](int row) -> Row& {
    const auto [entry, fresh] = reached.try_emplace(row);
    if (fresh) entry->second.live.resize(rows[row].size());
    for (int i = 0; fresh && i < rows[row].size(); ++i) {
      waiting_for[{row, rows[row][i].first}].push_back(i);
    }
    return entry->second;
  };
  reach(rows.size() - 1);
  std::vector<const Item*> open;
  for (const Item& item : scanning) open.push_back(&item);
  while (!open.empty()) {
    const Item& item = *open.back();
    open.pop_back();
    if (item.rule_start_pos == Item::kNoPrevInputPos) continue;
    Row& row = reach(item.rule_start_pos);
    const auto parents = waiting_for.extract(std::pair(item.rule_start_pos, item.rule_id));
    if (parents.empty()) continue;
    for (const int i : parents.mapped()) {
      row.live[i] = true;
      open.push_back(&rows[item.rule_start_pos][i].second);
    }
  }

  const auto renumbered = [&](Item item) {
    if (item.rule_start_pos != Item::kNoPrevInputPos) {
      item.rule_start_pos = reached.at(item.rule_start_pos).number;
    }
    return item;
  };
  LiveChart chart;
  // An item refers only to its own row or to an earlier one.
  for (auto& [old_number, row] : reached) {
    row.number = chart.waiting.PushBack(std::vector<WaitingItem>());
    for (int i = 0; i < std::ssize(row.live); ++i) {
      const auto& [rule, item] = rows[old_number][i];
      if (row.live[i]) chart.waiting.PushBackInLatestRow({rule, renumbered(item)});
    }
  }
  for (const Item& item : scanning) chart.scanning.push_back(renumbered(item));
  return chart;
}

constexpr int64_t kWorkPerLiveItem = 5;

void KeepLast(auto& history, int count) {
  if (std::ssize(history) > count) history.erase(history.begin(), history.end() - count);
}

}  // namespace

// The labels are those of the linker's --wrap option, around the mangled names of the constructor
// and two methods of xgrammar::EarleyParser.
#define TANDEM_EARLEY(side, name) asm("__" side "__ZN8xgrammar12EarleyParser" name)
#define TANDEM_EARLEY_CONSTRUCTOR "C2ERKNS_7GrammarESt8optionalINS_11ParserStateEE"
void RealConstruct(EarleyParser* parser, const xgrammar::Grammar& grammar,
                   std::optional<Item> start) TANDEM_EARLEY("real", TANDEM_EARLEY_CONSTRUCTOR);
void CountedConstruct(EarleyParser* parser, const xgrammar::Grammar& grammar,
                      std::optional<Item> start) TANDEM_EARLEY("wrap", TANDEM_EARLEY_CONSTRUCTOR);
bool RealAdvance(EarleyParser* parser, uint8_t byte, bool debug)
    TANDEM_EARLEY("real", "7AdvanceEhb");
bool CountedAdvance(EarleyParser* parser, uint8_t byte, bool debug)
    TANDEM_EARLEY("wrap", "7AdvanceEhb");
bool RealAdvanceToken(EarleyParser* parser, int32_t token, bool debug, int32_t characters)
    TANDEM_EARLEY("real", "18AdvanceAtomicTokenEibi");
bool CountedAdvanceToken(EarleyParser* parser, int32_t token, bool debug, int32_t characters)
    TANDEM_EARLEY("wrap", "18AdvanceAtomicTokenEibi");

// Compiling constructs a parser for each state of the grammar.
void CountedConstruct(EarleyParser* parser, const xgrammar::Grammar& grammar,
                      std::optional<Item> start) {
  if (thread_meter != nullptr) thread_meter->Reserve(200 + grammar->NumRules());
  RealConstruct(parser, grammar, start);
  if (thread_meter != nullptr) thread_meter->Add(WorkOfLastRow(*parser));
  newest_parser = parser;
}

bool CountedAdvance(EarleyParser* parser, uint8_t byte, bool debug) {
  return CountRow(*parser, [&] { return RealAdvance(parser, byte, debug); });
}

bool CountedAdvanceToken(EarleyParser* parser, int32_t token, bool debug, int32_t characters) {
  return CountRow(*parser, [&] { return RealAdvanceToken(parser, token, debug, characters); });
}

MeteredScope::MeteredScope(WorkMeter& meter) { thread_meter = &meter; }
MeteredScope::~MeteredScope() { thread_meter = nullptr; }

// One call into XGrammar's matcher. It lends the tables, and drops an interrupted call's rows.
class Parser::Call {
 public:
  Call(Parser& parser, WorkMeter& meter)
      : earley_(*parser.earley_),
        lender_(parser.tables_),
        meter_(meter),
        scope_(meter),
        used_before_(meter.used()) {
    {
      const std::lock_guard lock(lender_.mutex_);
      if (!lender_.spare_.empty()) {
        tables_ = std::move(lender_.spare_.back());
        lender_.spare_.pop_back();
      }
    }
    tables_.of_rule.resize(earley_.grammar_->NumRules());
    earley_.fsm_state_flags_cache_.swap(tables_.of_rule);
    counts_wide_rows = true;
  }

  ~Call() {
    counts_wide_rows = false;
    earley_.fsm_state_flags_cache_.swap(tables_.of_rule);
    tables_.work_since_measured += meter_.used() - used_before_;
    // Measuring reads each rule's size, so it is done only after more work than that.
    if (tables_.work_since_measured > std::ssize(tables_.of_rule)) {
      tables_.work_since_measured = 0;
      size_t bytes = 0;
      for (const std::vector<uint8_t>& table : tables_.of_rule) bytes += table.size();
      if (bytes > ParserTables::kMaxBytes) return;
    }
    const std::lock_guard lock(lender_.mutex_);
    lender_.spare_.push_back(std::move(tables_));
  }

  bool Run(auto function) {
    const int rows = earley_.scanable_state_history_.size();
    try {
      return function();
    } catch (const WorkMeter::Interrupted&) {
      earley_.PopLastStates(earley_.scanable_state_history_.size() - rows);
      throw;
    }
  }

 private:
  EarleyParser& earley_;
  ParserTables& lender_;
  const WorkMeter& meter_;
  const MeteredScope scope_;
  const int64_t used_before_;
  ParserTables::Tables tables_;
};

Parser::Parser(const xgrammar::CompiledGrammar& grammar, ParserTables& tables, WorkMeter& meter)
    : tables_(tables),
      vocab_size_(grammar.GetTokenizerInfo().GetVocabSize()),
      longest_token_(grammar.GetTokenizerInfo()->GetMaxTokenChars()) {
  const MeteredScope scope(meter);
  matcher_ = std::make_unique<xgrammar::GrammarMatcher>(grammar);
  earley_ = newest_parser;
  earley_->fsm_state_flags_cache_ = decltype(earley_->fsm_state_flags_cache_)();
}

Parser::~Parser() = default;

bool Parser::Accept(Token token, WorkMeter& meter) {
  return Call(*this, meter).Run([&] { return matcher_->AcceptToken(token); });
}

void Parser::Rollback(int tokens) { matcher_->Rollback(tokens); }

void Parser::FillMask(std::span<uint32_t> mask, WorkMeter& meter) {
  // Each item has a precomputed mask to merge. Near a limit on characters, XGrammar goes through
  // the whole vocabulary instead.
  int64_t work = 0;
  for (const Item& item : ScanningItems(*earley_)) {
    const int left = item.char_budget_deadline - earley_->GetCurrentCharIndex();
    const bool near_limit = item.char_budget_deadline >= 0 && left <= longest_token_;
    work += 10 + vocab_size_ / (near_limit ? 3 : 2048);
  }
  meter.Reserve(work);
  int64_t words = std::ssize(mask);
  DLTensor tensor{.data = mask.data(),
                  .device = {kDLCPU, 0},
                  .ndim = 1,
                  .dtype = xgrammar::GetBitmaskDLType(),
                  .shape = &words};
  Call(*this, meter).Run([&] { return matcher_->FillNextTokenBitmask(&tensor); });
  // Trying a long token may have needed far more room than the chart itself does.
  const auto trim = [](auto& items) {
    if (items.capacity() > 2 * items.size() + 4096) items.shrink_to_fit();
  };
  trim(earley_->scanable_state_history_.data_);
  trim(earley_->rule_id_to_completable_states_.data_);
}

bool Parser::completed() const { return matcher_->IsCompleted(); }

int64_t Parser::items() const {
  return std::ssize(earley_->scanable_state_history_.data_) +
         std::ssize(earley_->rule_id_to_completable_states_.data_);
}

void Parser::Compact(WorkMeter& meter) {
  meter.Reserve(kWorkPerLiveItem * std::ssize(earley_->rule_id_to_completable_states_.data_));
  LiveChart chart = FindLive(*earley_);
  const int rows = chart.waiting.size();
  earley_->rule_id_to_completable_states_ = std::move(chart.waiting);
  auto& scanning = earley_->scanable_state_history_;
  scanning.ResetWithRowSizes(std::vector<int32_t>(rows - 1));
  scanning.PushBack(chart.scanning);
  // Of these, only the last row is ever read.
  KeepLast(earley_->is_completed_, rows);
  KeepLast(earley_->char_count_history_, rows);
  KeepLast(earley_->char_budget_entry_history_, rows);
}

std::string Parser::Key(WorkMeter& meter) const {
  meter.Reserve(kWorkPerLiveItem * std::ssize(earley_->rule_id_to_completable_states_.data_));
  LiveChart chart = FindLive(*earley_);
  // A limit on characters is stored as a position in the answer. What matters is the distance.
  const auto make_relative = [now = earley_->GetCurrentCharIndex()](Item& item) {
    if (item.char_budget_deadline < 0) return;
    item.char_budget_deadline = std::max(item.char_budget_deadline - now, 0);
  };
  for (Item& item : chart.scanning) make_relative(item);
  for (WaitingItem& each : chart.waiting.data_) make_relative(each.second);
  std::string key(1, completed() ? '1' : '0');
  const auto append = [&](const auto& values) {
    key += std::to_string(values.size()) + ' ';
    key.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(values[0]));
  };
  append(chart.scanning);
  append(chart.waiting.indptr_);
  append(chart.waiting.data_);
  return key;
}

}  // namespace tandem::worker
