// Values as text, the way Python writes them.
#pragma once

#include <optional>
#include <vector>

#include "server/text/jinja/value.h"

namespace tandem::text::jinja {

// str(value). An undefined value gives nothing.
MarkedText ToText(const Value& value);
void AppendText(MarkedText& out, const Value& value);

// The arguments of json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<MarkedText> indent;
  MarkedText item_separator{", "};
  MarkedText key_separator{": "};
};
MarkedText ToJson(const Value& value, const JsonStyle& style);

// `format % values`, for %s, %d and %%.
MarkedText FormatPercent(const MarkedText& format, const std::vector<Value>& values);

}  // namespace tandem::text::jinja
