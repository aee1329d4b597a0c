#include "worker/request_list.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <vector>

namespace tandem::worker {
namespace {

struct Valued {
  AttemptId id;
  int value = 0;
  // If not null, this stands in for the value, and changes behind the list's back.
  const int* external = nullptr;

  bool changes_on_its_own() const { return external != nullptr; }
};

int ValueOf(const Valued& request) {
  return request.external != nullptr ? *request.external : request.value;
}

TEST(RequestList, SummariesAreThoseOfAPlainVector) {
  const std::array routers = {std::make_shared<Outbox>(), std::make_shared<Outbox>()};
  std::mt19937 random(1);
  RequestList<Valued, int> list;
  std::vector<Valued> plain;
  for (int round = 0; round < 2000; ++round) {
    const AttemptId id{routers[random() % 2], random() % 16};
    const auto held = std::ranges::find(plain, id, &Valued::id);
    ASSERT_EQ(list.Has(id), held != plain.end());
    if (held == plain.end()) {
      ASSERT_EQ(list.Take(id), nullptr);
      const int index = static_cast<int>(random() % (plain.size() + 1));
      const Valued request{id, round, round % 5 == 0 ? &round : nullptr};
      list.Insert(index, std::make_shared<Valued>(*plain.insert(plain.begin() + index, request)));
    } else if (round % 3 == 0) {
      ASSERT_EQ(list.Take(id)->id, id);
      plain.erase(held);
    } else {
      (round % 3 == 1 ? *list.Find(id) : list[held - plain.begin()]).value = held->value = round;
    }
    if (random() % 2 == 0) continue;
    ASSERT_TRUE(std::ranges::equal(list.Summarize(ValueOf), plain, {}, {}, ValueOf));
  }
}

TEST(RequestList, ARequestThatOnlyWaitsIsNotVisitedAgain) {
  const auto router = std::make_shared<Outbox>();
  RequestList<Valued, int> list;
  for (uint64_t i = 0; i < 100; ++i) list.PushBack(std::make_shared<Valued>(Valued{{router, i}}));
  list.Summarize(ValueOf);
  list.Find({router, 7});
  int visits = 0;
  list.Summarize([&](const Valued&) { return ++visits; });
  EXPECT_EQ(visits, 1);
}

}  // namespace
}  // namespace tandem::worker
