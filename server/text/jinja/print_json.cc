// json.dumps, as print.h declares it.
#include <algorithm>
#include <cmath>

#include "server/text/jinja/print.h"
#include "server/text/utf8.h"

namespace tandem::text::jinja {
namespace {

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, MarkedText& out) : style_(style), out_(out) {}

  void Write(const Value& value) {
    Spend(kStep);
    const auto* list = value.Get<List>();
    if (list != nullptr && list->kind <= List::kTuple) {
      WriteEach("[", list->items, "]", [&](const Value& item) { Write(item); });
    } else if (const auto* dict = value.Get<Dict>()) {
      WriteDict(dict->entries);
    } else if (value.Is<String>()) {
      WriteString(value.Marked());
    } else {
      Append(out_, Scalar(value));
    }
  }

 private:
  static std::string Scalar(const Value& value) {
    if (value.Is<None>()) return "null";
    if (value.Is<bool>()) return value.Truth() ? "true" : "false";
    const std::optional<double> number = value.AsNumber();
    if (!number) Fail("cannot write {} as JSON", value.Describe());
    if (std::isinf(*number)) return *number < 0 ? "-Infinity" : "Infinity";
    return std::isnan(*number) ? "NaN" : ToText(value).str();
  }

  void WriteDict(std::vector<std::pair<Value, Value>> entries) {
    if (style_.sort_keys) {
      std::stable_sort(entries.begin(), entries.end(),
                       [](const auto& a, const auto& b) { return Less(a.first, b.first); });
    }
    WriteEach("{", entries, "}", [&](const std::pair<Value, Value>& entry) {
      WriteString(entry.first.Is<String>() ? entry.first.Marked()
                                           : MarkedText(Scalar(entry.first)));
      Append(out_, style_.key_separator);
      Write(entry.second);
    });
  }

  void WriteEach(const char* open, const auto& items, const char* close, const auto& write) {
    Append(out_, open);
    ++level_;
    for (const auto& item : items) {
      if (&item != items.data()) Append(out_, style_.item_separator);
      BreakLine();
      write(item);
    }
    --level_;
    if (!items.empty()) BreakLine();
    Append(out_, close);
  }

  void BreakLine() {
    if (!style_.indent) return;
    Append(out_, "\n");
    for (int i = 0; i < level_; ++i) Append(out_, *style_.indent);
  }

  void WriteString(const MarkedText& text) {
    Append(out_, "\"");
    text.ForEachRun([&](std::string_view run, Origin origin) {
      while (!run.empty()) {
        size_t bytes =
            std::ranges::find_if(run, [&](char byte) { return IsEscaped(byte); }) - run.begin();
        if (bytes > 0) {
          Append(out_, run.substr(0, bytes), origin);
        } else {
          const Character next = FirstCharacter(run);
          Append(out_, Escape(next.code), origin);
          bytes = next.bytes;
        }
        Spend(bytes);
        run.remove_prefix(bytes);
      }
    });
    Append(out_, "\"");
  }

  bool IsEscaped(char byte) const {
    const auto code = static_cast<uint8_t>(byte);
    return code < ' ' || code == '"' || code == '\\' || (code > '~' && style_.ensure_ascii);
  }

  static std::string Escape(char32_t character) {
    const size_t at = std::u32string_view(U"\"\\\b\f\n\r\t").find(character);
    if (at != std::u32string_view::npos) return {'\\', "\"\\bfnrt"[at]};
    const auto code = static_cast<uint32_t>(character);
    if (code <= 0xFFFF) return fmt::format("\\u{:04x}", code);
    return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
  }

  const JsonStyle& style_;
  MarkedText& out_;
  int level_ = 0;
};

}  // namespace

MarkedText ToJson(const Value& value, const JsonStyle& style) {
  MarkedText out;
  JsonWriter(style, out).Write(value);
  return out;
}

}  // namespace tandem::text::jinja
