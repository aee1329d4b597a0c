#include "server/grammar/conjunction.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <nlohmann/json.hpp>

#include "server/grammar/keywords.h"

namespace tandem::server {
namespace {

constexpr size_t kMaxConjuncts = 64;

// Null if it is absent. An object is searched from its first key.
const Json* Lookup(const Json& object, std::string_view key, Budget& steps) {
  steps.Spend(1 + object.size() / 4 * (1 + key.size() / 256));
  const auto found = object.find(key);
  return found == object.end() ? nullptr : &*found;
}

// As JSON Schema compares, for which the order of keys means nothing.
bool SameValue(const Json& left, const Json& right, Budget& steps) {
  steps.Spend(1 + (left.is_string() ? left.get_ref<const std::string&>().size() / 64 : 0));
  if (!left.is_structured()) return left == right;
  if (left.type() != right.type() || left.size() != right.size()) return false;
  size_t index = 0;
  for (auto part = left.begin(); part != left.end() && steps.ok(); ++part) {
    const Json* other = left.is_array() ? &right[index++] : Lookup(right, part.key(), steps);
    if (other == nullptr || !SameValue(*part, *other, steps)) return false;
  }
  return true;
}

// The keywords for a tuple's items and for those after it, which were renamed in 2020.
std::pair<const char*, const char*> TupleKeywords(const Field& schema) {
  if (!schema["items"].json().is_array()) return {"prefixItems", "items"};
  if (schema["prefixItems"].present()) schema["items"].Expect("a schema, beside prefixItems");
  return {"items", "additionalItems"};
}

// 0 for any other keyword.
unsigned BitOfChoice(std::string_view keyword) {
  return keyword == "anyOf" ? 1 : keyword == "oneOf" ? 2 : 0;
}

}  // namespace

Types TypeOf(const Json& value) {
  if (value.is_number()) {
    return std::trunc(value.get<double>()) == value.get<double>() ? kIntegerType : kFractionType;
  }
  if (value.is_structured()) return value.is_array() ? kArrayType : kObjectType;
  return value.is_null() ? kNullType : value.is_boolean() ? kBooleanType : kStringType;
}

void Conjunction::Add(const Field& written) {
  if (!written.present()) return;
  const Field schema = document_->Standard(written);
  const Json& json = schema.json();
  CheckKeywords(schema, *document_);
  if (!schema.ok() || !document_->steps.Spend(32 + 8 * json.size() + parts_.size())) return;
  const auto known = [&](const Part& part) { return &part.schema.json() == &json; };
  if (json == true || std::ranges::any_of(parts_, known)) return;
  if (parts_.size() == kMaxConjuncts) {
    return schema.Refuse(
        fmt::format("is one of more than {} schemas for one value", kMaxConjuncts));
  }
  if (json.is_boolean()) return parts_.push_back({schema});
  // A mere reference is left out, so that all its uses share their rules.
  if (std::ranges::any_of(json.get_ref<const Json::object_t&>(),
                          [](const auto& member) { return RestrictsItself(member.first); })) {
    parts_.push_back({schema});
  }
  if (const Field reference = schema["$ref"]; reference.present()) {
    if (const std::optional<Field> target = Resolve(reference, *document_)) Add(*target);
  }
  const Field all = schema["allOf"];
  for (size_t i = 0; i < all.Size() && document_->steps.ok(); ++i) Add(all.At(i));
}

std::optional<Field> Conjunction::TakeChoice(std::string_view keyword) {
  const unsigned bit = BitOfChoice(keyword);
  for (Part& part : parts_) {
    const Json* list = Lookup(part.schema.json(), keyword, document_->steps);
    if (list == nullptr || list->is_null() || (part.taken & bit) != 0) continue;
    part.taken |= bit;
    return part.schema;
  }
  return std::nullopt;
}

void Conjunction::DropTakenChoices() {
  std::erase_if(parts_, [&](const Part& part) {
    if (part.taken == 0) return false;
    const auto& members = part.schema.json().get_ref<const Json::object_t&>();
    document_->steps.Spend(4 * members.size());
    return std::ranges::none_of(members, [&](const auto& member) {
      return RestrictsItself(member.first) && (part.taken & BitOfChoice(member.first)) == 0;
    });
  });
}

std::vector<Field> Conjunction::All(std::string_view keyword) const {
  std::vector<Field> fields;
  for (const Part& part : parts_) {
    const Json* value = Lookup(part.schema.json(), keyword, document_->steps);
    if (value == nullptr || (value->is_null() && keyword != "const")) continue;
    document_->steps.Spend(16);
    fields.push_back(part.schema.Member(keyword, *value));
  }
  return fields;
}

int Conjunction::LowerBound(std::string_view keyword) const {
  int min = 0;
  for (const Field& each : All(keyword)) min = std::max(min, each.Int(0, INT_MAX).value_or(0));
  return min;
}

std::optional<int> Conjunction::UpperBound(std::string_view keyword) const {
  int max = INT_MAX;
  for (const Field& each : All(keyword)) {
    // No answer is that long.
    if (each.json().is_number() && each.json().get<double>() > INT_MAX) continue;
    max = std::min(max, each.Int(0, INT_MAX).value_or(0));
  }
  return max < INT_MAX ? std::optional(max) : std::nullopt;
}

Types Conjunction::types() const {
  const auto is_false = [](const Part& part) { return part.schema.json().is_boolean(); };
  Types types = std::ranges::any_of(parts_, is_false) ? 0 : kAnyType;
  for (const Field& type : All("type")) types &= ReadTypes(type);
  const auto values = Values();
  if (!values) return types;
  Types present = 0;
  for (const Json* value : *values) present |= TypeOf(*value);
  return types & present;
}

Types Conjunction::mentioned() const {
  Types types = 0;
  for (const Part& part : parts_) {
    if (part.schema.json().is_boolean()) continue;
    document_->steps.Spend(4 * part.schema.json().size());
    for (const auto& member : part.schema.json().get_ref<const Json::object_t&>()) {
      types |= TypesOfKeyword(member.first);
    }
  }
  return types;
}

Types Conjunction::WrittenTypes(Types allowed) const {
  allowed &= types();
  const Types meant = allowed & mentioned();
  return meant != 0 && All("type").empty() ? meant : allowed;
}

std::optional<std::vector<const Json*>> Conjunction::Values() const {
  Budget& steps = document_->steps;
  std::optional<std::vector<const Json*>> values;
  const auto keep = [&](const std::vector<const Json*>& allowed) {
    steps.Spend(allowed.size());
    if (!values) return void(values = allowed);
    std::erase_if(*values, [&](const Json* value) {
      return !steps.ok() || std::ranges::none_of(allowed, [&](const Json* other) {
        return SameValue(*value, *other, steps);
      });
    });
  };
  for (const Field& constant : All("const")) keep({&constant.json()});
  for (const Field& list : All("enum")) {
    std::vector<const Json*> allowed(list.Size());
    for (size_t i = 0; i < allowed.size(); ++i) allowed[i] = &list.json()[i];
    keep(allowed);
  }
  return values;
}

Conjunction Conjunction::Member(std::string_view name) const {
  Conjunction member(*document_);
  for (const Part& part : parts_) {
    if (part.schema.json().is_boolean()) continue;
    const Field named = part.schema["properties"];
    document_->steps.Spend(16 + part.schema.json().size());
    if (const Json* own = Lookup(named.json(), name, document_->steps)) {
      if (own->is_null()) named.Member(name, *own).Expect("a schema");
      member.Add(named.Member(name, *own));
    } else if (part.schema["patternProperties"].json().empty()) {
      member.Add(part.schema["additionalProperties"]);
    }
  }
  return member;
}

Conjunction Conjunction::Item(size_t index) const {
  Conjunction item(*document_);
  for (const Part& part : parts_) {
    document_->steps.Spend(16 + part.schema.json().size());
    const auto [tuple, rest] = TupleKeywords(part.schema);
    const Field prefix = part.schema[tuple];
    item.Add(index < prefix.Size() ? prefix.At(index) : part.schema[rest]);
  }
  return item;
}

size_t Conjunction::PrefixLength() const {
  size_t length = 0;
  for (const Part& part : parts_) {
    length = std::max(length, part.schema[TupleKeywords(part.schema).first].Size());
  }
  return length;
}

Conjunction::Key Conjunction::key() const {
  Key key;
  for (const Part& part : parts_) key.emplace_back(&part.schema.json(), part.taken);
  document_->steps.Spend(16 + 8 * key.size());
  return key;
}

}  // namespace tandem::server
