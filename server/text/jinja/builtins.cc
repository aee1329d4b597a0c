#include "server/text/jinja/builtins.h"

#include <absl/time/clock.h>
#include <absl/time/time.h>

#include <algorithm>

#include "server/text/jinja/operators.h"
#include "server/text/jinja/print.h"

namespace tandem::text::jinja {
namespace {

Value MakeRange(const Arguments& arguments) {
  constexpr int64_t kMaxRange = 100'000;  // As in Jinja's sandbox.
  const auto [first, second, third] = arguments.Bind("", "", "");
  const bool from_zero = arguments.positional.size() < 2;
  const int64_t start = from_zero ? 0 : first.Index();
  const int64_t step = third.Or(Integer{1}).Index();
  if (step == 0) Fail("a range's step is zero");
  const int64_t count = CountSteps(start, (from_zero ? first : second).Index(), step);
  if (count > kMaxRange) Fail("a range has more than {} items", kMaxRange);
  List range{.kind = List::kView};
  for (Integer i = 0; i < count; ++i) range.Push(start + i * step);
  return range;
}

Dict MakeDict(const Arguments& arguments) {
  const auto [source] = Arguments{arguments.positional}.Bind("");
  Dict dict;
  if (source.Is<Dict>()) {
    dict = *source.Get<Dict>();
  } else {
    for (const Value& pair : source.Iterate().Items()) {
      if (pair.Items().size() != 2) Fail("a dict is made of pairs");
      dict.Set(pair.Items()[0], pair.Items()[1]);
    }
  }
  for (const auto& [name, value] : arguments.keywords) dict.Set(name, value);
  Spend(kStep * (1 + 2 * dict.entries.size()));
  return dict;
}

}  // namespace

void Arguments::BindTo(std::span<const std::string_view> names, std::span<Value> values) const {
  if (positional.size() > names.size()) {
    Fail("a call has {} arguments, but takes at most {}", positional.size(), names.size());
  }
  std::fill(std::copy(positional.begin(), positional.end(), values.begin()), values.end(),
            Undefined{.omitted = true});
  for (const auto& [name, value] : keywords) {
    const size_t at = std::find(names.begin(), names.end(), name) - names.begin();
    if (at == names.size()) Fail("the argument {} is not supported", name);
    if (at < positional.size()) Fail("the argument {} is given twice", name);
    values[at] = value;
  }
}

Arguments Arguments::Skip(size_t count) const {
  if (positional.size() < count) Fail("a call has too few arguments");
  return {{positional.begin() + static_cast<ptrdiff_t>(count), positional.end()}, keywords};
}

Builtin FindIn(std::span<const NamedBuiltin> table, std::string_view name) {
  for (const NamedBuiltin& builtin : table) {
    if (builtin.name == name) return builtin.call;
  }
  return nullptr;
}

bool IsGlobalFunction(std::string_view name) {
  constexpr std::array<std::string_view, 8> kNames = {"namespace",       "dict",         "range",
                                                      "raise_exception", "strftime_now", "cycler",
                                                      "joiner",          "lipsum"};
  return std::find(kNames.begin(), kNames.end(), name) != kNames.end();
}

Value CallGlobalFunction(std::string_view name, const Arguments& arguments,
                         std::deque<Namespace>& namespaces) {
  if (name == "namespace") return &namespaces.emplace_back(Namespace{MakeDict(arguments)});
  if (name == "dict") return MakeDict(arguments);
  if (name == "range") return MakeRange(arguments);
  if (name == "raise_exception")
    throw Error(ToText(arguments.Bind("message")[0]).str(), Error::kRaised);
  if (name != "strftime_now") Fail("the function {} is not supported", name);
  const auto [format] = arguments.Bind("format");
  return MarkedText(absl::FormatTime(format.Text(), absl::Now(), absl::LocalTimeZone()),
                    format.Marked().HasClientText() ? Origin::kClient : Origin::kTemplate);
}

}  // namespace tandem::text::jinja
