#include "server/grammar/dialects.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>

namespace tandem::server {
namespace {

constexpr std::array kCountKeywords = {"minItems",  "maxItems",      "minLength",
                                       "maxLength", "minProperties", "maxProperties"};

// The standard name of a keyword that is spelt otherwise, or an empty one.
std::string_view StandardName(std::string_view key, const Json& value) {
  // Google's Python SDK, Swagger 2 and draft 3.
  static const std::map<std::string_view, std::string_view> names = {
      {"any_of", "anyOf"},
      {"min_items", "minItems"},
      {"max_items", "maxItems"},
      {"min_length", "minLength"},
      {"max_length", "maxLength"},
      {"min_properties", "minProperties"},
      {"max_properties", "maxProperties"},
      {"additional_properties", "additionalProperties"},
      {"property_ordering", "propertyOrdering"},
      {"x-nullable", "nullable"},
      {"divisibleBy", "multipleOf"}};
  // pydantic writes its own names for bounds that follow a validator.
  static const std::map<std::string_view, std::string_view> bounds = {
      {"ge", "minimum"}, {"gt", "exclusiveMinimum"}, {"le", "maximum"}, {"lt", "exclusiveMaximum"}};
  if (key == "ref" && value.is_string() && value.get_ref<const std::string&>().starts_with("#/")) {
    return "$ref";
  }
  if (value.is_number() && bounds.contains(key)) return bounds.at(key);
  return names.contains(key) && !value.is_null() ? names.at(key) : "";
}

// Null if it is absent.
const Json& ValueOf(const Json& schema, std::string_view key) {
  static const Json absent;
  const auto found = schema.find(key);
  return found == schema.end() ? absent : *found;
}

bool AnyElement(const Json& value, auto predicate) {
  return value.is_array() ? std::any_of(value.begin(), value.end(), predicate) : predicate(value);
}

bool HasType(const Json& schema, const char* name) {
  return AnyElement(ValueOf(schema, "type"), [&](const Json& type) { return type == name; });
}

bool HasCapitals(const Json& text) {
  return text.is_string() &&
         std::ranges::any_of(text.get_ref<const std::string&>(), absl::ascii_isupper);
}

// Draft 3 says on a property itself that it is required.
bool RequiresItself(const Json& schema) { return ValueOf(schema, "required") == true; }

template <typename Integer>
std::pair<Json, Json> RangeOf() {
  return {std::numeric_limits<Integer>::min(), std::numeric_limits<Integer>::max()};
}

// The least and the greatest value of a format of integers, or null.
const std::pair<Json, Json>* RangeOfFormat(const Json& format) {
  static const std::map<std::string, std::pair<Json, Json>> ranges = {
      {"int8", RangeOf<int8_t>()},   {"uint8", RangeOf<uint8_t>()},
      {"int16", RangeOf<int16_t>()}, {"uint16", RangeOf<uint16_t>()},
      {"int32", RangeOf<int32_t>()}, {"uint32", RangeOf<uint32_t>()},
      {"int64", RangeOf<int64_t>()}, {"uint64", RangeOf<uint64_t>()}};
  if (!format.is_string()) return nullptr;
  const auto found = ranges.find(format.get_ref<const std::string&>());
  return found == ranges.end() ? nullptr : &found->second;
}

void RenameKeywords(Json& schema) {
  Json renamed = Json::object();
  for (const auto& [key, value] : schema.items()) {
    const std::string_view standard = StandardName(key, value);
    if (standard.empty() || !ValueOf(schema, standard).is_null()) continue;
    renamed[std::string(standard)] = value;
  }
  schema.update(renamed);
}

// Gemini writes types in capitals, and counts and an enum's numbers as strings.
void ReadGeminiValues(Json& schema) {
  const auto lower = [](Json& name) {
    if (name.is_string()) absl::AsciiStrToLower(&name.get_ref<std::string&>());
  };
  if (const auto type = schema.find("type"); type != schema.end()) {
    lower(*type);
    if (type->is_array()) std::for_each(type->begin(), type->end(), lower);
  }
  const auto read_integer = [](Json& value) {
    int64_t number = 0;
    if (value.is_string() && absl::SimpleAtoi(value.get_ref<std::string&>(), &number)) {
      value = number;
    }
  };
  for (const char* keyword : kCountKeywords) {
    if (schema.contains(keyword)) read_integer(schema[keyword]);
  }
  const bool numeric = HasType(schema, "integer") || HasType(schema, "number");
  if (ValueOf(schema, "format") == "enum" && numeric && !HasType(schema, "string") &&
      ValueOf(schema, "enum").is_array()) {
    for (Json& value : schema["enum"]) read_integer(value);
  }
}

void ReadBounds(Json& schema) {
  // In draft 4 and OpenAPI 3.0, these say whether the bound beside them is exclusive.
  for (const auto& [flag, bound] :
       {std::pair("exclusiveMinimum", "minimum"), std::pair("exclusiveMaximum", "maximum")}) {
    if (!ValueOf(schema, flag).is_boolean()) continue;
    schema[flag] = schema[flag] == true ? ValueOf(schema, bound) : Json();
  }
  const auto* range = RangeOfFormat(ValueOf(schema, "format"));
  if (range == nullptr || !HasType(schema, "integer") || HasType(schema, "number")) return;
  // The automaton has a state for each remainder at each digit, which would be too many.
  if (ValueOf(schema, "multipleOf") > 10 && range->second > UINT8_MAX) return;
  const auto tighten = [&](const char* keyword, const Json& limit, double side) {
    Json& bound = schema[keyword];
    // A long double holds every 64-bit integer.
    const auto beyond = [&] {
      return side * (bound.get<long double>() - limit.get<long double>()) > 0;
    };
    if (bound.is_null() || (bound.is_number() && beyond())) bound = limit;
  };
  tighten("minimum", range->first, -1);
  tighten("maximum", range->second, 1);
}

void ReadProperties(Json& schema) {
  if (ValueOf(schema, "required").is_boolean()) schema.erase("required");
  if (!ValueOf(schema, "properties").is_object()) return;
  Json required = ValueOf(schema, "required");
  auto& properties = schema["properties"].get_ref<Json::object_t&>();
  for (const auto& [name, property] : properties) {
    if (RequiresItself(property) && (required.is_null() || required.is_array())) {
      required.push_back(name);
    }
  }
  // Those that the order leaves out come last.
  if (const Json& order = ValueOf(schema, "propertyOrdering"); order.is_array()) {
    std::map<std::string_view, size_t> places;
    for (const Json& name : order) {
      if (name.is_string()) places.emplace(name.get_ref<const std::string&>(), places.size());
    }
    std::multimap<size_t, std::pair<std::string, Json>> sorted;
    for (auto& [name, property] : properties) {
      sorted.emplace(places.contains(name) ? places.at(name) : places.size(),
                     std::pair(name, std::move(property)));
    }
    properties.clear();
    for (auto& [place, property] : sorted) properties.push_back(std::move(property));
  }
  if (!required.is_null()) schema["required"] = std::move(required);
}

// OpenAPI 3.0.3 lets `nullable` widen only `type`. Generators also put it beside `enum`, `$ref` and
// `allOf`, and mean that null is allowed, so null is allowed whatever else the schema says.
void ReadNullable(Json& schema) {
  if (ValueOf(schema, "nullable") != true) return;
  schema.erase("nullable");
  const auto has = [&](const char* keyword) { return !ValueOf(schema, keyword).is_null(); };
  const bool is_combined = has("$ref") || has("allOf") || has("anyOf") || has("oneOf") ||
                           (schema.contains("const") && has("enum"));
  Json types = ValueOf(schema, "type");
  if (types.is_string()) types = Json::array({types});
  if (types.is_array() && !HasType(schema, "null")) types.push_back("null");
  if (is_combined || !(has("type") || has("enum") || schema.contains("const"))) {
    schema = {{"anyOf", Json::array({std::move(schema), {{"type", "null"}}})}};
  } else if (schema.contains("const")) {
    schema["enum"] = Json::array({Json(schema["const"]), nullptr});
    schema.erase("const");
  } else if (ValueOf(schema, "enum").is_array()) {
    schema["enum"].push_back(nullptr);
  }
  if (!types.is_null()) schema["type"] = std::move(types);
}

// zod writes `{"not": {}}` for a value that cannot occur.
bool AllowsNothing(const Json& schema) {
  const Json& negated = ValueOf(schema, "not");
  return negated == true || negated == Json::object();
}

}  // namespace

bool HasDialect(const Json& schema) {
  const auto& members = schema.get_ref<const Json::object_t&>();
  return AllowsNothing(schema) || std::ranges::any_of(members, [](const auto& member) {
           const auto& [key, value] = member;
           if (key == "type") return AnyElement(value, HasCapitals);
           if (key == "format") return value == "enum" || RangeOfFormat(value) != nullptr;
           if (key == "properties") return std::any_of(value.begin(), value.end(), RequiresItself);
           if (key == "nullable") return value == Json(true);
           if (key == "uniqueItems") return value == Json(false);
           if (key == "contentEncoding") return value == "base64";
           if (key == "required" || key.starts_with("exclusiveM")) return value.is_boolean();
           return key == "propertyOrdering" || !StandardName(key, value).empty() ||
                  (value.is_string() && std::ranges::count(kCountKeywords, key) > 0);
         });
}

void Standardize(Json& schema) {
  RenameKeywords(schema);
  for (const char* key : {"x-nullable", "defs", "$defs", "definitions"}) schema.erase(key);
  if (AllowsNothing(schema)) {
    schema = ValueOf(schema, "nullable") == true ? Json{{"type", "null"}} : Json(false);
    return;
  }
  ReadGeminiValues(schema);
  ReadBounds(schema);
  ReadProperties(schema);
  if (ValueOf(schema, "uniqueItems") == false) schema.erase("uniqueItems");
  if (ValueOf(schema, "contentEncoding") == "base64" && ValueOf(schema, "format").is_null()) {
    schema["format"] = "base64";
  }
  ReadNullable(schema);
}

}  // namespace tandem::server
