#pragma once

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <memory>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "worker/outbox.h"

namespace tandem::worker {

// A service's requests in order, each with the summary that its scheduler reads. Scheduling visits
// only the requests whose summary is stale: those that were handed out for change since they were
// last summarized, and those that change on their own. Not thread-safe.
template <typename Item, typename Summary = std::monostate>
class RequestList {
 public:
  int size() const { return static_cast<int>(order_.size()); }
  bool empty() const { return order_.empty(); }
  std::span<const Item* const> view() const { return {order_.data(), order_.size()}; }
  bool Has(const AttemptId& id) const { return owned_.contains(KeyOf(id)); }

  // What these two return may be changed until the next call of Summarize.
  Item& operator[](int index) {
    stale_[index] = true;
    return *order_[index];
  }
  Item* Find(const AttemptId& id) {
    const auto found = owned_.find(KeyOf(id));
    return found == owned_.end() ? nullptr : &(*this)[IndexOf(*found->second)];
  }

  // The request's id must be new to the list.
  void Insert(int index, std::shared_ptr<Item> request) {
    order_.insert(order_.begin() + index, request.get());
    summaries_.emplace(summaries_.begin() + index);
    stale_.insert(stale_.begin() + index, true);
    std::shared_ptr<Item>& owner = owned_[KeyOf(request->id)];
    TANDEM_CHECK(owner == nullptr);
    owner = std::move(request);
  }
  void PushBack(std::shared_ptr<Item> request) { Insert(size(), std::move(request)); }

  // Takes a request out, to move it to another list. Returns null if it is not here.
  std::shared_ptr<Item> Take(const AttemptId& id) {
    auto entry = owned_.extract(KeyOf(id));
    if (entry.empty()) return nullptr;
    const int index = IndexOf(*entry.mapped());
    order_.erase(order_.begin() + index);
    summaries_.erase(summaries_.begin() + index);
    stale_.erase(stale_.begin() + index);
    return std::move(entry.mapped());
  }
  // Takes a request out for good, and marks it as ended. Returns null if it is not here.
  std::shared_ptr<Item> End(const AttemptId& id) {
    std::shared_ptr<Item> request = Take(id);
    if (request != nullptr) request->ended = true;
    return request;
  }

  std::vector<AttemptId> IdsOf(const Outbox& router) const {
    std::vector<AttemptId> ids;
    for (const Item* request : order_) {
      if (request->id.router.get() == &router) ids.push_back(request->id);
    }
    return ids;
  }

  // Brings the grammar masks up to date. Returns the requests for which that fails, with the
  // errors.
  std::vector<std::pair<AttemptId, absl::Status>> UpdateMasks() {
    std::vector<std::pair<AttemptId, absl::Status>> failed;
    for (int i = NextStale(0); i < size(); i = NextStale(i + 1)) {
      absl::Status status = order_[i]->sequence.UpdateMask();
      if (!status.ok()) failed.emplace_back(order_[i]->id, std::move(status));
    }
    return failed;
  }

  // The result is valid until the list changes.
  std::span<const Summary> Summarize(const auto& summarize) {
    for (int i = NextStale(0); i < size(); i = NextStale(i + 1)) {
      summaries_[i] = summarize(*order_[i]);
      stale_[i] = order_[i]->changes_on_its_own();
    }
    return summaries_;
  }

 private:
  using Key = std::pair<const Outbox*, uint64_t>;
  static Key KeyOf(const AttemptId& id) { return {id.router.get(), id.number}; }

  int IndexOf(const Item& request) const {
    return static_cast<int>(std::find(order_.begin(), order_.end(), &request) - order_.begin());
  }
  int NextStale(int from) const {
    return static_cast<int>(std::find(stale_.begin() + from, stale_.end(), true) - stale_.begin());
  }

  absl::flat_hash_map<Key, std::shared_ptr<Item>> owned_;
  std::vector<Item*> order_;
  std::vector<Summary> summaries_;
  std::vector<char> stale_;
};

}  // namespace tandem::worker
