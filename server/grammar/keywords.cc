#include "server/grammar/keywords.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

namespace tandem::server {
namespace {

// Bounds the nesting of schemas that all apply to one value.
constexpr int kMaxCombinedDepth = 32;
constexpr Types kNumberTypes = kIntegerType | kFractionType;

std::string WithoutPercentEscapes(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<uint8_t>(text[i]);
    const char* digits = text.data() + i + 1;
    if (byte == '%' && i + 2 < text.size()) {
      i += std::from_chars(digits, digits + 2, byte, 16).ptr - digits;
    }
    plain += static_cast<char>(byte);
  }
  return plain;
}

void RefuseUnenforced(const Field& schema, bool is_root) {
  // Each keyword comes with the value at which it has no effect.
  static const std::map<std::string_view, Json> unenforced = {{"not", false},
                                                              {"if", nullptr},
                                                              {"contains", nullptr},
                                                              {"extends", nullptr},
                                                              {"disallow", nullptr},
                                                              {"formatMinimum", nullptr},
                                                              {"formatMaximum", nullptr},
                                                              {"formatExclusiveMinimum", nullptr},
                                                              {"formatExclusiveMaximum", nullptr},
                                                              {"dependencies", nullptr},
                                                              {"dependentRequired", nullptr},
                                                              {"dependentSchemas", nullptr},
                                                              {"unevaluatedItems", true},
                                                              {"unevaluatedProperties", true},
                                                              {"$dynamicRef", nullptr},
                                                              {"$recursiveRef", nullptr}};
  for (const auto& [keyword, value] : schema.json().get_ref<const Json::object_t&>()) {
    const auto found = unenforced.find(keyword);
    if (found != unenforced.end() && value != found->second) {
      schema.Member(keyword, value).Refuse("cannot be enforced");
    }
  }
  // It would change what the references within it mean.
  if (!is_root && !schema["$id"].String().value_or("#").starts_with('#')) {
    schema["$id"].Refuse("is supported only at the top of the schema");
  }
}

}  // namespace

Types TypesOfKeyword(std::string_view keyword) {
  static const std::map<std::string_view, Types> keywords = {{"minimum", kNumberTypes},
                                                             {"maximum", kNumberTypes},
                                                             {"exclusiveMinimum", kNumberTypes},
                                                             {"exclusiveMaximum", kNumberTypes},
                                                             {"multipleOf", kNumberTypes},
                                                             {"minLength", kStringType},
                                                             {"maxLength", kStringType},
                                                             {"pattern", kStringType},
                                                             {"format", kStringType},
                                                             {"items", kArrayType},
                                                             {"prefixItems", kArrayType},
                                                             {"additionalItems", kArrayType},
                                                             {"minItems", kArrayType},
                                                             {"maxItems", kArrayType},
                                                             {"uniqueItems", kArrayType},
                                                             {"properties", kObjectType},
                                                             {"required", kObjectType},
                                                             {"additionalProperties", kObjectType},
                                                             {"patternProperties", kObjectType},
                                                             {"propertyNames", kObjectType},
                                                             {"minProperties", kObjectType},
                                                             {"maxProperties", kObjectType}};
  const auto found = keywords.find(keyword);
  return found == keywords.end() ? 0 : found->second;
}

bool RestrictsItself(std::string_view keyword) {
  return TypesOfKeyword(keyword) != 0 || keyword == "type" || keyword == "enum" ||
         keyword == "const" || keyword == "anyOf" || keyword == "oneOf";
}

Types ReadTypes(const Field& type) {
  static const std::map<std::string_view, Types> names = {
      {"null", kNullType},      {"boolean", kBooleanType}, {"integer", kIntegerType},
      {"number", kNumberTypes}, {"string", kStringType},   {"array", kArrayType},
      {"object", kObjectType}};
  const bool list = type.json().is_array();
  Types types = 0;
  for (size_t i = 0; i < (list ? type.Size(names.size()) : 1); ++i) {
    const Field name = list ? type.At(i) : type;
    const auto found = names.find(name.String().value_or(""));
    if (found == names.end()) name.Expect("the name of one of JSON Schema's types");
    types |= found == names.end() ? 0 : found->second;
  }
  return types;
}

std::optional<Field> Resolve(const Field& reference, SchemaDocument& document) {
  const std::string_view text = reference.String().value_or("");
  if (!document.steps.Spend(8 + text.size())) return std::nullopt;
  if (text != "#" && !text.starts_with("#/")) {
    reference.Expect("\"#\" or a pointer within the schema, such as \"#/$defs/name\"");
    return std::nullopt;
  }
  Field place = document.root;
  const std::vector<std::string> path = absl::StrSplit(WithoutPercentEscapes(text), '/');
  for (size_t i = 1; i < path.size(); ++i) {
    const Json& at = place.json();
    document.steps.Spend(at.size() / 4);
    const std::string key = absl::StrReplaceAll(path[i], {{"~1", "/"}, {"~0", "~"}});
    if (size_t index = 0; at.is_array() && absl::SimpleAtoi(key, &index) && index < at.size()) {
      place = place.At(index);
    } else if (at.is_object() && place[key].present()) {
      place = place[key];
    } else {
      reference.Refuse(
          fmt::format("points to {}, which the schema lacks", Describe(reference.json())));
      return std::nullopt;
    }
  }
  return place;
}

int CheckKeywords(const Field& written, SchemaDocument& document, int depth) {
  const Field schema = document.Standard(written);
  const Json& json = schema.json();
  if (json.is_boolean() || !schema.ok() || !document.steps.ok()) return 0;
  if (!json.is_object()) schema.Expect("a schema: an object, true or false");
  const auto [entry, fresh] = document.checked.try_emplace(&json);
  if (!fresh && !entry->second) schema.Refuse("refers to itself with no object or array between");
  int height = entry->second.value_or(0);
  if (depth + height > kMaxCombinedDepth) {
    schema.Refuse(fmt::format("is more than {} levels deep in $ref, allOf, anyOf and oneOf",
                              kMaxCombinedDepth));
  }
  if (!fresh || !schema.ok()) return height;
  RefuseUnenforced(schema, &json == &document.root.json());
  const auto descend = [&](const Field& part) {
    height = std::max(height, 1 + CheckKeywords(part, document, depth + 1));
  };
  if (const Field reference = schema["$ref"]; reference.present()) {
    if (const std::optional<Field> target = Resolve(reference, document)) descend(*target);
  }
  for (const char* keyword : {"allOf", "anyOf", "oneOf"}) {
    const Field list = schema[keyword];
    for (size_t i = 0; i < list.Size(); ++i) descend(list.At(i));
  }
  entry->second = height;
  return height;
}

}  // namespace tandem::server
