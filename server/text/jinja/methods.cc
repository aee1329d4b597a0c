// The methods of strings, dicts, lists and loops.
#include <algorithm>

#include "server/text/jinja/builtins.h"
#include "server/text/jinja/needle.h"
#include "server/text/jinja/print.h"
#include "server/text/jinja/strings.h"
#include "server/text/utf8.h"

namespace tandem::text::jinja {
namespace {

std::optional<std::string_view> TextUnlessNone(const Value& value) {
  if (value.Or(None()).Is<None>()) return std::nullopt;
  return value.Text();
}

template <Side kSide>
Value StripMethod(const Value& self, const Arguments& arguments) {
  return self.Marked().Part(Strip(self.Text(), kSide, TextUnlessNone(arguments.Bind("chars")[0])));
}

template <Side kSide>
Value SplitMethod(const Value& self, const Arguments& arguments) {
  const auto [separator, limit] = arguments.Bind("sep", "maxsplit");
  return Split(self.Marked(), TextUnlessNone(separator) ? &separator.Marked() : nullptr,
               limit.Or(Integer{-1}).Index(), kSide);
}

template <Side kSide>
Value HasAffix(const Value& self, const Arguments& arguments) {
  const auto [affix] = arguments.Bind("");
  const auto has = [&](const Value& each) {
    Spend(kStep);
    const Needle needle(each.Marked());
    return kSide == Side::kLeft ? needle.MatchesAt(self.Marked(), 0)
                                : needle.MatchesBefore(self.Marked(), self.Text().size());
  };
  if (!affix.Is<List>() || affix.Get<List>()->kind != List::kTuple) return has(affix);
  return std::any_of(affix.Items().begin(), affix.Items().end(), has);
}

template <Side kSide>
Value RemoveAffix(const Value& self, const Arguments& arguments) {
  if (!HasAffix<kSide>(self, arguments).Truth()) return self;
  const size_t bytes = arguments.Bind("")[0].Text().size();
  const std::string_view text = self.Text();
  return self.Marked().Part(text.substr(kSide == Side::kLeft ? bytes : 0, text.size() - bytes));
}

template <Case kCase>
Value CaseMethod(const Value& self, const Arguments& arguments) {
  arguments.Bind();
  return ChangeCase(self.Marked(), kCase);
}

Value SplitLinesMethod(const Value& self, const Arguments& arguments) {
  arguments.Bind();
  return SplitLines(self.Marked());
}

Value ReplaceMethod(const Value& self, const Arguments& arguments) {
  const auto [old, with, limit] = arguments.Bind("", "", "");
  return Replace(self.Marked(), old.Marked(), with.Marked(), limit.Or(Integer{-1}).Index());
}

Value FindText(const Value& self, const Arguments& arguments) {
  const std::string_view text = self.Text();
  const size_t at = Needle(arguments.Bind("")[0].Marked()).FindIn(self.Marked());
  return at == std::string::npos ? Integer{-1} : Integer{CountCharacters(text.substr(0, at))};
}

Value CountText(const Value& self, const Arguments& arguments) {
  const auto [part] = arguments.Bind("");
  if (part.Text().empty()) return Integer{self.Length()} + 1;
  Integer count = 0;
  const Needle needle(part.Marked());
  for (size_t at = 0; (at = needle.FindIn(self.Marked(), at)) != std::string::npos; ++count) {
    at += part.Text().size();
  }
  return count;
}

Value JoinMethod(const Value& self, const Arguments& arguments) {
  MarkedText out;
  bool first = true;
  for (const Value& item : arguments.Bind("")[0].Iterate().Items()) {
    if (!std::exchange(first, false)) Append(out, self.Marked());
    Append(out, item.Marked());
  }
  return out;
}

// A field is {}, {0} or {name}.
const Value& FormatField(std::string_view field, const Arguments& arguments, size_t& next) {
  for (const auto& [name, value] : arguments.keywords) {
    if (name == field) return value;
  }
  const std::string position = field.empty() ? std::to_string(next++) : std::string(field);
  for (size_t i = 0; i < arguments.positional.size(); ++i) {
    if (position == std::to_string(i)) return arguments.positional[i];
  }
  Fail("the format field {{{}}} has no value or is not supported", field);
}

Value FormatMethod(const Value& self, const Arguments& arguments) {
  MarkedText out;
  std::string_view rest = self.Text();
  for (size_t at = 0, next = 0; (at = rest.find_first_of("{}")) != std::string::npos;) {
    Spend(kStep);
    Append(out, self.Marked(), rest.substr(0, at));
    rest.remove_prefix(at);
    const bool doubled = rest.starts_with("{{") || rest.starts_with("}}");
    const size_t end = doubled ? 1 : rest.find('}');
    if (end == 0 || end == std::string::npos) Fail("a brace in the format has no partner");
    if (doubled) {
      Append(out, self.Marked(), rest.substr(0, 1));
    } else {
      AppendText(out, FormatField(rest.substr(1, end - 1), arguments, next));
    }
    rest.remove_prefix(end + 1);
  }
  Append(out, self.Marked(), rest);
  return out;
}

constexpr auto kStringMethods = std::to_array<NamedBuiltin>({
    {"capitalize", CaseMethod<Case::kCapitalized>},
    {"count", CountText},
    {"endswith", HasAffix<Side::kRight>},
    {"find", FindText},
    {"format", FormatMethod},
    {"join", JoinMethod},
    {"lower", CaseMethod<Case::kLower>},
    {"lstrip", StripMethod<Side::kLeft>},
    {"removeprefix", RemoveAffix<Side::kLeft>},
    {"removesuffix", RemoveAffix<Side::kRight>},
    {"replace", ReplaceMethod},
    {"rsplit", SplitMethod<Side::kRight>},
    {"rstrip", StripMethod<Side::kRight>},
    {"split", SplitMethod<Side::kLeft>},
    {"splitlines", SplitLinesMethod},
    {"startswith", HasAffix<Side::kLeft>},
    {"strip", StripMethod<Side::kBoth>},
    {"title", CaseMethod<Case::kTitle>},
    {"upper", CaseMethod<Case::kUpper>},
});

Value GetMethod(const Value& self, const Arguments& arguments) {
  const auto [key, fallback] = arguments.Bind("", "");
  const Value* found = self.Get<Dict>()->Find(key);
  return found == nullptr ? fallback.Or(None()) : *found;
}

template <Side kSide>
Value ViewMethod(const Value& self, const Arguments& arguments) {
  arguments.Bind();
  List view{.kind = List::kView};
  for (const auto& [key, value] : self.Get<Dict>()->entries) {
    if (kSide == Side::kBoth) {
      view.Push(List{{key, value}, List::kTuple});
    } else {
      view.Push(kSide == Side::kLeft ? key : value);
    }
  }
  return view;
}

constexpr auto kDictMethods = std::to_array<NamedBuiltin>({
    {"get", GetMethod},
    {"items", ViewMethod<Side::kBoth>},
    {"keys", ViewMethod<Side::kLeft>},
    {"values", ViewMethod<Side::kRight>},
});

Value Cycle(const Value& self, const Arguments& arguments) {
  if (arguments.positional.empty()) Fail("cycle needs items");
  return arguments.positional[self.Get<Loop>()->index % arguments.positional.size()];
}

Value CountItems(const Value& self, const Arguments& arguments) {
  const Value wanted = arguments.Bind("")[0];
  return Integer{std::count_if(self.Items().begin(), self.Items().end(),
                               [&](const Value& item) { return Equal(item, wanted); })};
}

Builtin SupportedMethod(const Value& self, std::string_view name) {
  if (self.Is<List>()) return name == "count" ? CountItems : nullptr;
  if (self.Is<String>()) return FindIn(kStringMethods, name);
  if (self.Is<Dict>()) return FindIn(kDictMethods, name);
  return self.Is<Loop>() && name == "cycle" ? Cycle : nullptr;
}

}  // namespace

bool HasMethod(const Value& self, std::string_view name) {
  // These methods are not supported, but `x.name is defined` must still be true for them.
  if (self.Is<Dict>() && name == "copy") return true;
  if ((self.Is<String>() || self.Is<List>()) && name == "index") return true;
  return SupportedMethod(self, name) != nullptr;
}

Builtin FindMethod(const Value& self, std::string_view name) {
  const Builtin method = SupportedMethod(self, name);
  if (method == nullptr) Fail("the method {} of {} is not supported", name, self.Describe());
  return method;
}

}  // namespace tandem::text::jinja
