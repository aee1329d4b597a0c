// The Python values that a template works on.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "server/text/jinja/limits.h"

namespace tandem::text::jinja {

using Integer = __int128_t;  // Holds JSON's signed and unsigned integers alike.

struct Undefined {
  std::string_view name;  // For messages. Points into the syntax tree.
  bool omitted = false;   // Stands for an argument that the call left out.
};
struct None {};
struct String {
  MarkedText text;      // Every operation keeps the origin of the bytes that it copies or converts.
  bool markup = false;  // Went through `safe`, so `+` escapes the other side for HTML.
};
struct List;
struct Dict;
struct Loop;
struct Function;
struct Scope;
struct Statement;

// The one thing that a template can change. The renderer owns it, so that cycles cannot leak.
struct Namespace;

// Immutable and cheap to copy. Making one spends work and checks the limits on size and depth.
class Value {
 public:
  // NOLINTBEGIN(google-explicit-constructor): each of these is a Value.
  Value() = default;
  Value(Undefined undefined) : data_(undefined) {}
  Value(None none) : data_(none) {}
  template <std::same_as<bool> Bool>
  Value(Bool truth) : data_(truth) {}
  template <std::same_as<double> Double>
  Value(Double number) : data_(number) {}
  Value(Integer number) : data_(number) {}
  Value(MarkedText text) : Value(String{std::move(text)}) {}
  // Text of the template's own. For a part of another string, use MarkedText::Part.
  Value(std::string text) : Value(MarkedText(std::move(text))) {}
  Value(std::string_view text) : Value(std::string(text)) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(String string);
  Value(List list);
  Value(Dict dict);
  Value(Loop loop);
  Value(Function function);
  Value(Namespace* space) : data_(space) {}
  // NOLINTEND(google-explicit-constructor)

  // Not inline: the variant's code would be repeated at hundreds of places.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  // Null if the value has another type.
  template <typename T>
  const T* Get() const {
    if constexpr (std::is_trivially_copyable_v<T>) {
      return std::get_if<T>(&data_);
    } else {
      const auto* shared = std::get_if<std::shared_ptr<const T>>(&data_);
      return shared == nullptr ? nullptr : shared->get();
    }
  }
  template <typename T>
  bool Is() const {
    return Get<T>() != nullptr;
  }

  bool Truth() const;
  std::optional<Integer> AsInteger() const;  // A bool counts as one.
  std::optional<double> AsNumber() const;

  // These fail on any other type.
  const MarkedText& Marked() const;
  const std::string& Text() const { return Marked().str(); }
  int64_t Index() const;  // An integer, clamped to ±2^62.
  Value AsKey() const;    // Anything but a list or a dict.

  // What a for loop visits, as a list or tuple.
  Value Iterate() const;
  const std::vector<Value>& Items() const&;  // Of a List.
  std::vector<Value> Items() &&;
  size_t Length() const;

  // Whether this stands for an argument that the call left out; and if so, `fallback`.
  bool IsOmitted() const { return Is<Undefined>() && Get<Undefined>()->omitted; }
  Value Or(const Value& fallback) const { return IsOmitted() ? fallback : *this; }

  // For messages: "a string", "none", "undefined (content)".
  std::string Describe() const;

 private:
  void Contain(const Value& inner);

  std::variant<Undefined, None, bool, Integer, double, Namespace*, std::shared_ptr<const String>,
               std::shared_ptr<const List>, std::shared_ptr<const Dict>,
               std::shared_ptr<const Loop>, std::shared_ptr<const Function>>
      data_;
  int depth_ = 0;  // Bounds every recursion over values, the destructor's too.
};

struct List {
  // A view is a range, or a dict's keys, values or items. A generator is what `map` or `select`
  // gives: always true, with no length, and read once.
  enum Kind : uint8_t { kList, kTuple, kView, kGenerator };

  void Push(Value item);

  std::vector<Value> items;
  Kind kind = kList;
  mutable bool read = false;
};

struct Dict {
  const Value* Find(const Value& key) const;
  const Value* FindName(std::string_view key) const;
  void Set(Value key, Value value);

  std::vector<std::pair<Value, Value>> entries;  // In the order of insertion.
};

struct Namespace {
  Dict attributes;
};

struct Loop {
  Value items;
  size_t index;
};

// A macro, a method of `self`, or else a global function.
struct Function {
  std::string name;
  Value self;
  const Statement* macro = nullptr;
  std::weak_ptr<Scope> scope;  // Where the macro was defined.
};

// Python's == and <.
bool Equal(const Value& left, const Value& right);
bool Less(const Value& left, const Value& right);

}  // namespace tandem::text::jinja
