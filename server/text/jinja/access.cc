// Attributes, subscripts and slices, as operators.h declares them.
#include <algorithm>

#include "server/text/jinja/builtins.h"
#include "server/text/jinja/operators.h"
#include "server/text/utf8.h"

namespace tandem::text::jinja {
namespace {

Value LoopAttribute(const Loop& loop, std::string_view name) {
  const std::vector<Value>& items = loop.items.Items();
  const Integer index = loop.index;
  const Integer length = items.size();
  if (name == "index0") return index;
  if (name == "index") return index + 1;
  if (name == "revindex0") return length - index - 1;
  if (name == "revindex") return length - index;
  if (name == "first") return index == 0;
  if (name == "last") return index + 1 == length;
  if (name == "length") return length;
  if (name == "depth0") return Integer{0};
  if (name == "depth") return Integer{1};
  if (name == "previtem" && index > 0) return items[loop.index - 1];
  if (name == "nextitem" && index + 1 < length) return items[loop.index + 1];
  return {};
}

// What Python's getattr finds.
Value OwnAttribute(const Value& object, std::string_view name) {
  if (HasMethod(object, name)) return Function{std::string(name), object};
  if (const auto* loop = object.Get<Loop>()) return LoopAttribute(*loop, name);
  const auto* space = object.Get<Namespace*>();
  const Value* found = space == nullptr ? nullptr : (*space)->attributes.FindName(name);
  return found == nullptr ? Value() : *found;
}

bool HasPositions(const Value& object) {
  return object.Is<String>() || (object.Is<List>() && object.Get<List>()->kind != List::kGenerator);
}

// The `count` positions from `first` on, `step` apart.
struct Positions {
  int64_t first, count, step;
};

MarkedText TakeCharacters(const MarkedText& source, Positions positions) {
  std::string_view text = source.str();
  const bool forward = positions.step > 0;
  int64_t skip = positions.first;
  if (!forward) skip = static_cast<int64_t>(CountCharacters(text)) - 1 - positions.first;
  MarkedText out;
  while (positions.count > 0 && !text.empty()) {
    const size_t bytes = (forward ? FirstCharacter(text) : LastCharacter(text)).bytes;
    if (skip-- == 0) {
      out.Append(source, text.substr(forward ? 0 : text.size() - bytes, bytes));
      skip = std::abs(positions.step) - 1;
      --positions.count;
    }
    text = text.substr(forward ? bytes : 0, text.size() - bytes);
  }
  return out;
}

}  // namespace

Value GetAttribute(const Value& object, std::string_view name) {
  if (object.Is<Undefined>()) Fail("cannot read .{} of {}", name, object.Describe());
  if (Value own = OwnAttribute(object, name); !own.Is<Undefined>()) return own;
  const Value* entry = object.Is<Dict>() ? object.Get<Dict>()->FindName(name) : nullptr;
  return entry == nullptr ? Undefined{name} : *entry;
}

Value GetItem(const Value& object, const Value& key) {
  if (object.Is<Undefined>()) Fail("cannot read an item of {}", object.Describe());
  if (const auto* dict = object.Get<Dict>()) {
    if (const Value* entry = dict->Find(key)) return *entry;
  }
  if (key.Is<String>()) return OwnAttribute(object, key.Text());
  if (!key.AsInteger() || !HasPositions(object)) return {};
  const auto length = static_cast<int64_t>(object.Length());
  const int64_t index = key.Index() < 0 ? key.Index() + length : key.Index();
  if (index < 0 || index >= length) return {};
  if (object.Is<String>()) return TakeCharacters(object.Marked(), {index, 1, 1});
  return object.Items()[index];
}

Value Slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!HasPositions(object)) Fail("cannot slice {}", object.Describe());
  const auto length = static_cast<int64_t>(object.Length());
  const int64_t stride = step.Is<None>() ? 1 : step.Index();
  if (stride == 0) Fail("a slice's step is zero");
  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = length + low;
  const auto place = [&](const Value& bound, int64_t fallback) {
    if (bound.Is<None>()) return fallback;
    return std::clamp(bound.Index() + (bound.Index() < 0 ? length : 0), low, high);
  };
  const int64_t first = place(start, stride > 0 ? low : high);
  const int64_t count = CountSteps(first, place(stop, stride > 0 ? high : low), stride);
  if (object.Is<String>()) return TakeCharacters(object.Marked(), {first, count, stride});
  List list{.kind = object.Get<List>()->kind};
  for (int64_t i = 0; i < count; ++i) list.Push(object.Items()[first + i * stride]);
  return list;
}

int64_t CountSteps(int64_t start, int64_t stop, int64_t step) {
  const Integer distance = step > 0 ? Integer{stop} - start : Integer{start} - stop;
  const Integer count = distance <= 0 ? 0 : (distance - 1) / std::abs(step) + 1;
  return static_cast<int64_t>(std::min<Integer>(count, INT64_MAX));
}

}  // namespace tandem::text::jinja
