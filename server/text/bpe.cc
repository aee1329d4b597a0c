#include "server/text/bpe.h"

#include <algorithm>
#include <functional>

#include "base/status.h"

namespace tandem::text {

void Bpe::AddToken(const std::string& bytes, Token id) {
  tokens_[bytes] = {id, true};
  if (bytes.size() == 1) byte_tokens_[static_cast<uint8_t>(bytes[0])] = id;
}

void Bpe::AddMerge(Token left, Token right, Token merged, int32_t rank) {
  merges_[{left, right}] = {rank, merged};
}

void Bpe::Finish(bool ignore_merges) {
  if (ignore_merges) return;
  // Most pieces of ordinary text are a single token. Checking here that a token's bytes merge back
  // into it lets Encode skip the merge loop for such pieces.
  Scratch scratch;
  std::vector<Token> ids;
  for (auto& [bytes, entry] : tokens_) {
    ids.clear();
    ApplyMerges(bytes, scratch, ids);
    entry.whole = ids.size() == 1 && ids[0] == entry.id;
  }
}

std::optional<Token> Bpe::Find(std::string_view bytes) const {
  const auto found = tokens_.find(ToAbsl(bytes));
  if (found == tokens_.end()) return std::nullopt;
  return found->second.id;
}

void Bpe::Encode(std::string_view piece, Scratch& scratch, std::vector<Token>& out) const {
  const auto found = tokens_.find(ToAbsl(piece));
  if (found != tokens_.end() && found->second.whole) {
    out.push_back(found->second.id);
  } else {
    ApplyMerges(piece, scratch, out);
  }
}

void Bpe::ApplyMerges(std::string_view piece, Scratch& scratch, std::vector<Token>& out) const {
  auto& symbols = scratch.symbols_;
  auto& heap = scratch.heap_;
  symbols.clear();
  int32_t count = 0;
  for (const char byte : piece) {
    const Token id = byte_tokens_[static_cast<uint8_t>(byte)];
    if (id < 0) continue;
    symbols.push_back({.id = id, .previous = count - 1, .next = count + 1});
    ++count;
  }

  const auto enqueue = [&](int32_t at) {
    Scratch::Symbol& left = symbols[at];
    left.rank = -1;
    if (left.next == count) return;
    const auto found = merges_.find({left.id, symbols[left.next].id});
    if (found == merges_.end()) return;
    left.rank = found->second.rank;
    left.merged = found->second.merged;
    heap.push_back(static_cast<uint64_t>(left.rank) << 32 | static_cast<uint64_t>(at));
    std::push_heap(heap.begin(), heap.end(), std::greater<>());
  };
  for (int32_t at = 0; at < count; ++at) enqueue(at);

  while (!heap.empty()) {
    std::pop_heap(heap.begin(), heap.end(), std::greater<>());
    const auto rank = static_cast<int32_t>(heap.back() >> 32);
    const auto at = static_cast<int32_t>(heap.back());
    heap.pop_back();
    Scratch::Symbol& left = symbols[at];
    if (left.id < 0 || left.rank != rank) continue;  // The heap entry is stale.
    Scratch::Symbol& right = symbols[left.next];
    left.id = left.merged;
    left.next = right.next;
    right.id = -1;
    if (left.next < count) symbols[left.next].previous = at;
    if (left.previous >= 0) enqueue(left.previous);
    enqueue(at);
  }
  for (int32_t at = 0; at < count; at = symbols[at].next) out.push_back(symbols[at].id);
}

}  // namespace tandem::text
