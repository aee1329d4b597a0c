#include "server/text/jinja/value.h"

#include <algorithm>
#include <array>

#include "server/text/utf8.h"

namespace tandem::text::jinja {

Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

Value::Value(String string) {
  Spend(kStep + string.text.Bytes());
  CheckBytes(string.text.size());
  data_ = std::make_shared<const String>(std::move(string));
}

Value::Value(List list) {
  for (const Value& item : list.items) Contain(item);
  data_ = std::make_shared<const List>(std::move(list));
}

Value::Value(Dict dict) {
  for (const auto& [key, value] : dict.entries) {
    Contain(key);
    Contain(value);
  }
  data_ = std::make_shared<const Dict>(std::move(dict));
}

Value::Value(Loop loop) {
  Contain(loop.items);
  data_ = std::make_shared<const Loop>(std::move(loop));
}

Value::Value(Function function) {
  Contain(function.self);
  data_ = std::make_shared<const Function>(std::move(function));
}

void Value::Contain(const Value& inner) {
  Spend(kStep);
  depth_ = std::max(depth_, inner.depth_ + 1);
  if (depth_ > kMaxValueDepth) Fail("nesting is deeper than {} levels", kMaxValueDepth);
}

bool Value::Truth() const {
  if (const std::optional<double> number = AsNumber()) return *number != 0;
  if (const auto* string = Get<String>()) return !string->text.str().empty();
  if (const auto* list = Get<List>()) return list->kind == List::kGenerator || !list->items.empty();
  if (const auto* dict = Get<Dict>()) return !dict->entries.empty();
  return !Is<Undefined>() && !Is<None>();
}

std::optional<Integer> Value::AsInteger() const {
  if (const auto* truth = Get<bool>()) return *truth ? 1 : 0;
  if (const auto* integer = Get<Integer>()) return *integer;
  return std::nullopt;
}

std::optional<double> Value::AsNumber() const {
  if (const std::optional<Integer> integer = AsInteger()) return static_cast<double>(*integer);
  if (const auto* number = Get<double>()) return *number;
  return std::nullopt;
}

const MarkedText& Value::Marked() const {
  const auto* string = Get<String>();
  if (string == nullptr) Fail("expected a string, not {}", Describe());
  return string->text;
}

int64_t Value::Index() const {
  constexpr Integer kLimit = Integer{1} << 62;
  const std::optional<Integer> integer = AsInteger();
  if (!integer) Fail("expected an integer, not {}", Describe());
  return static_cast<int64_t>(std::clamp(*integer, -kLimit, kLimit));
}

Value Value::AsKey() const {
  if (Is<Dict>() || (Is<List>() && Get<List>()->kind == List::kList)) {
    Fail("{} cannot be a key", Describe());
  }
  return *this;
}

Value Value::Iterate() const {
  List result;
  if (const auto* list = Get<List>()) {
    if (list->kind != List::kGenerator) return *this;
    if (std::exchange(list->read, true)) Fail("reading a generator twice is not supported");
    result.items = list->items;
  } else if (const auto* dict = Get<Dict>()) {
    for (const auto& entry : dict->entries) result.Push(entry.first);
  } else if (const auto* string = Get<String>()) {
    for (std::string_view rest = string->text.str(); !rest.empty();) {
      const size_t bytes = FirstCharacter(rest).bytes;
      result.Push(string->text.Part(rest.substr(0, bytes)));
      rest.remove_prefix(bytes);
    }
  } else if (!Is<Undefined>()) {
    Fail("cannot loop over {}", Describe());
  }
  return result;
}

const std::vector<Value>& Value::Items() const& {
  const auto* list = Get<List>();
  if (list == nullptr) Fail("expected a list, not {}", Describe());
  return list->items;
}

std::vector<Value> Value::Items() && {
  Spend(kStep * Items().size());
  return Items();
}

size_t Value::Length() const {
  if (const auto* string = Get<String>()) {
    Spend(string->text.size());
    return CountCharacters(string->text.str());
  }
  if (const auto* dict = Get<Dict>()) return dict->entries.size();
  if (Is<Undefined>()) return 0;
  const auto* list = Get<List>();
  if (list == nullptr || list->kind == List::kGenerator) Fail("{} has no length", Describe());
  return list->items.size();
}

std::string Value::Describe() const {
  constexpr std::array kTypes = {"undefined", "none",        "a boolean", "an integer",
                                 "a float",   "a namespace", "a string",  "a list",
                                 "a dict",    "a loop",      "a function"};
  constexpr std::array kLists = {"a list", "a tuple", "a range or view", "a generator"};
  if (const auto* list = Get<List>()) return kLists.at(list->kind);
  if (const auto* undefined = Get<Undefined>(); undefined != nullptr && !undefined->name.empty()) {
    return fmt::format("undefined ({})", undefined->name);
  }
  return kTypes.at(data_.index());
}

void List::Push(Value item) {
  CheckItems(items.size() + 1);
  items.push_back(std::move(item));
}

const Value* Dict::Find(const Value& key) const {
  if (const auto* string = key.Get<String>()) return FindName(string->text.str());
  for (const auto& entry : entries) {
    if (Equal(entry.first, key)) return &entry.second;
  }
  return nullptr;
}

const Value* Dict::FindName(std::string_view key) const {
  for (const auto& entry : entries) {
    const auto* string = entry.first.Get<String>();
    const bool candidate = string != nullptr && string->text.size() == key.size();
    Spend(1 + (candidate ? key.size() : 0));
    if (candidate && string->text.str() == key) return &entry.second;
  }
  return nullptr;
}

void Dict::Set(Value key, Value value) {
  const Value* known = Find(key);
  for (auto& entry : entries) {
    if (&entry.second != known) continue;
    entry.second = std::move(value);
    return;
  }
  entries.emplace_back(std::move(key), std::move(value));
}

}  // namespace tandem::text::jinja
