#include "server/text/bpe.h"

#include <algorithm>
#include <functional>

#include "base/status.h"

namespace tandem::text {
namespace {

constexpr size_t kWindowBytes = 4096;
// The last tokens of a window often change with the bytes after it, so they are merged again.
constexpr size_t kOverlapTokens = 4;

}  // namespace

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

void Bpe::Encode(std::string_view piece, Scratch& scratch, std::vector<Token>& out,
                 absl::FunctionRef<bool()> go_on) const {
  const auto found = tokens_.find(ToAbsl(piece));
  if (found != tokens_.end() && found->second.whole) {
    out.push_back(found->second.id);
    return;
  }
  if (piece.size() <= kWindowBytes) return ApplyMerges(piece, scratch, out);
  const auto has_no_token = [&](char byte) { return byte_tokens_[static_cast<uint8_t>(byte)] < 0; };
  if (std::ranges::none_of(piece, has_no_token)) return MergeInWindows(piece, scratch, out, go_on);
  std::string kept(piece);
  std::erase_if(kept, has_no_token);
  MergeInWindows(kept, scratch, out, go_on);
}

// The result is exactly that of merging the whole piece. If a merge of the whole crossed the joint
// between two windows, it would also cross it when only the two tokens that meet there are merged.
// So each joint is checked in that way, and one that fails is moved back.
void Bpe::MergeInWindows(std::string_view piece, Scratch& scratch, std::vector<Token>& out,
                         absl::FunctionRef<bool()> go_on) const {
  // The piece's tokens so far are the last of `out`. Token i spans offsets[i] to offsets[i + 1].
  std::vector<uint32_t> offsets = {0};
  const auto take_back = [&](size_t tokens) {
    tokens = std::min(tokens, offsets.size() - 1);
    offsets.resize(offsets.size() - tokens);
    out.resize(out.size() - tokens);
  };
  std::string_view window;
  std::vector<Token> ids, joint;
  Scratch joint_scratch;
  // Merges from the last token up to `end`, and returns whether the joint holds.
  const auto merge_up_to = [&](size_t end) {
    const size_t begin = offsets.back();
    // In a run of one character, most windows are equal.
    if (const std::string_view next = piece.substr(begin, end - begin); next != window) {
      window = next;
      ids.clear();
      ApplyMerges(window, scratch, ids);
    }
    if (begin == 0) return true;
    const size_t last = offsets[offsets.size() - 2];
    joint.clear();
    ApplyMerges(piece.substr(last, begin + scratch.symbols_[0].next - last), joint_scratch, joint);
    return joint == std::vector{out.back(), ids.front()};
  };
  for (size_t end = 0; end < piece.size();) {
    take_back(kOverlapTokens);
    if (!go_on()) return;
    end = std::min(end + kWindowBytes, piece.size());
    for (size_t tokens = kOverlapTokens; !merge_up_to(end); tokens *= 2) take_back(tokens);
    out.insert(out.end(), ids.begin(), ids.end());
    const uint32_t begin = offsets.back();
    for (int32_t at = 0; at < std::ssize(window); at = scratch.symbols_[at].next) {
      offsets.push_back(begin + scratch.symbols_[at].next);
    }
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
