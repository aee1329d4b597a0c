#include "server/text/jinja/print.h"

#include <utf8proc.h>

#include "server/text/jinja/strings.h"

namespace tandem::text::jinja {
namespace {

bool IsPrintable(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

void AppendQuoted(const MarkedText& text, MarkedText& out) {
  const auto has = [&](char quote) { return text.str().find(quote) != std::string::npos; };
  const std::string quote = has('\'') && !has('"') ? "\"" : "'";
  Append(out, quote);
  AppendMapped(out, text, [&](char32_t code, std::string_view bytes) {
    if (const size_t at = std::string_view("\t\n\r\\").find(bytes[0]); at != std::string::npos) {
      return std::string{'\\', "tnr\\"[at]};
    }
    if (bytes == quote) return "\\" + quote;
    return IsPrintable(code) ? std::string(bytes) : HexEscape(code);
  });
  Append(out, quote);
}

std::string ScalarText(const Value& value) {
  if (value.Is<None>()) return "None";
  if (const auto* truth = value.Get<bool>()) return *truth ? "True" : "False";
  if (const auto* integer = value.Get<Integer>()) return fmt::format("{}", *integer);
  const auto* number = value.Get<double>();
  if (number == nullptr) Fail("printing {} is not supported", value.Describe());
  // fmt finds the same shortest digits as Python, and turns to an exponent at the same sizes.
  const std::string text = fmt::format("{}", *number);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

void AppendRepr(const Value& value, MarkedText& out) {
  Spend(kStep);
  const auto* list = value.Get<List>();
  const char* separator = "";
  if (list != nullptr && list->kind <= List::kTuple) {
    const bool tuple = list->kind == List::kTuple;
    Append(out, tuple ? "(" : "[");
    for (const Value& item : list->items) {
      Append(out, std::exchange(separator, ", "));
      AppendRepr(item, out);
    }
    if (tuple && list->items.size() == 1) Append(out, ",");
    Append(out, tuple ? ")" : "]");
  } else if (const auto* dict = value.Get<Dict>()) {
    Append(out, "{");
    for (const auto& [key, item] : dict->entries) {
      Append(out, std::exchange(separator, ", "));
      AppendRepr(key, out);
      Append(out, ": ");
      AppendRepr(item, out);
    }
    Append(out, "}");
  } else if (value.Is<String>()) {
    AppendQuoted(value.Marked(), out);
  } else {
    Append(out, value.Is<Undefined>() ? "Undefined" : ScalarText(value));
  }
}

}  // namespace

MarkedText ToText(const Value& value) {
  MarkedText text;
  AppendText(text, value);
  return text;
}

void AppendText(MarkedText& out, const Value& value) {
  const size_t before = out.Bytes();
  if (value.Is<String>()) {
    Append(out, value.Marked());
  } else if (!value.Is<Undefined>()) {
    AppendRepr(value, out);
  }
  Spend(out.Bytes() - before);
}

MarkedText FormatPercent(const MarkedText& format, const std::vector<Value>& values) {
  std::string_view rest = format.str();
  MarkedText out;
  size_t used = 0;
  for (size_t at = 0; (at = rest.find('%')) != std::string_view::npos;) {
    Append(out, format, rest.substr(0, at));
    const std::string_view field = rest.substr(at, 2);
    rest.remove_prefix(at + field.size());
    if (field == "%%") {
      Append(out, format, field.substr(1));
      continue;
    }
    if (field != "%s" && field != "%d") Fail("formats other than %s and %d are not supported");
    if (used == values.size()) Fail("the format has more fields than values");
    const Value& value = values[used++];
    AppendText(out, field == "%d" ? Value(Integer{value.Index()}) : value);
  }
  if (used < values.size()) Fail("the format has fewer fields than values");
  Append(out, format, rest);
  return out;
}

}  // namespace tandem::text::jinja
