// The filters, tests, methods and functions that a template can call.
#pragma once

#include <array>
#include <deque>
#include <span>
#include <string_view>
#include <vector>

#include "server/text/jinja/value.h"

namespace tandem::text::jinja {

struct Arguments {
  // Gives each parameter its argument, or an omitted value (see Value::Or). Fails on any extra.
  template <typename... Names>
  std::array<Value, sizeof...(Names)> Bind(Names... names) const {
    std::array<Value, sizeof...(Names)> values;
    BindTo(std::array<std::string_view, sizeof...(Names)>{names...}, values);
    return values;
  }
  void BindTo(std::span<const std::string_view> names, std::span<Value> values) const;

  // The same, without the first `count` positional ones.
  Arguments Skip(size_t count) const;

  std::vector<Value> positional;
  std::vector<std::pair<std::string_view, Value>> keywords;
};

// A filter, test or method of `self`.
using Builtin = Value (*)(const Value& self, const Arguments& arguments);

struct NamedBuiltin {
  std::string_view name;
  Builtin call;
};

// Null if there is none of that name.
Builtin FindIn(std::span<const NamedBuiltin> table, std::string_view name);
Builtin FindListFilter(std::string_view name);
Builtin FindFilter(std::string_view name);
Builtin FindTest(std::string_view name);

// Refuses by name a method that is not supported.
Builtin FindMethod(const Value& self, std::string_view name);

// Whether `self.name` is a method.
bool HasMethod(const Value& self, std::string_view name);

bool IsGlobalFunction(std::string_view name);
Value CallGlobalFunction(std::string_view name, const Arguments& arguments,
                         std::deque<Namespace>& namespaces);

}  // namespace tandem::text::jinja
