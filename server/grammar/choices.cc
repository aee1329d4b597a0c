// SchemaRules' anyOf and oneOf. A grammar cannot say that a value fits only one branch, so the
// branches of a oneOf are narrowed until no value can fit two.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "server/grammar/schema.h"

namespace tandem::server {
namespace {

// How far into objects to look for what tells two branches of a oneOf apart.
constexpr int kMaxTagDepth = 2;
// Each mask follows all branches that still fit, so their cost is quadratic in their number.
constexpr size_t kWeightPerBranchPair = 12;

struct Branch {
  Field place;
  // What a value of this branch must satisfy, with the schemas around the choice.
  Conjunction schemas;
  // The types that it may write.
  Types types;
  // The keys that it must leave out, and for some sets of keys, a schema that leaves out one.
  std::set<std::string_view> absent_keys;
  Json absent_choices = Json::array();
};

std::set<std::string_view> RequiredKeys(const Conjunction& schemas) {
  std::set<std::string_view> keys;
  for (const Field& required : schemas.All("required")) {
    for (size_t i = 0; i < required.Size() && schemas.document().steps.Spend(8); ++i) {
      keys.insert(required.At(i).String().value_or(""));
    }
  }
  return keys;
}

bool HasProperty(const Conjunction& schemas, std::string_view name) {
  return std::ranges::any_of(schemas.All("properties"), [&](const Field& properties) {
    return schemas.document().steps.Spend(properties.json().size() / 4) &&
           properties.json().contains(name);
  });
}

// True only if no value satisfies both.
bool AreDisjoint(const Conjunction& left, const Conjunction& right, Types types, int depth) {
  Budget& steps = left.document().steps;
  types &= left.types() & right.types();
  if (types == 0 || !steps.Spend(16)) return true;
  if (const auto ours = left.Values(), theirs = right.Values(); ours && theirs) {
    return !steps.Spend(ours->size() * theirs->size()) ||
           std::ranges::none_of(*ours, [&](const Json* one) {
             return (TypeOf(*one) & types) != 0 &&
                    std::ranges::any_of(*theirs, [&](const Json* other) {
                      return one->is_structured() ? other->is_structured() : *one == *other;
                    });
           });
  }
  if (types != kObjectType || depth == kMaxTagDepth) return false;
  for (const Conjunction* side : {&left, &right}) {
    for (const Field& required : side->All("required")) {
      for (size_t i = 0; i < required.Size(); ++i) {
        const std::string_view name = required.At(i).String().value_or("");
        if (AreDisjoint(left.Member(name), right.Member(name), kAnyType, depth + 1)) return true;
      }
    }
  }
  return false;
}

// OpenAPI's `discriminator` names a property that every answer must have. Unless the branch fixes
// its value, that is a key which `mapping` gives to the branch, or else the branch's own name.
void ApplyDiscriminator(const Field& discriminator, Branch& branch) {
  const std::string name(discriminator["propertyName"].String().value_or(""));
  if (!HasProperty(branch.schemas, name)) return;
  SchemaDocument& document = branch.schemas.document();
  Json tag = {{"required", Json::array({name})}};
  const auto reference = branch.place.json().find("$ref");
  const auto values = branch.schemas.Member(name).Values();
  if (reference != branch.place.json().end() && reference->is_string()) {
    const auto& target = reference->get_ref<const std::string&>();
    const std::string own_name = target.substr(target.rfind('/') + 1);
    Json keys = Json::array();
    const Field mapping = discriminator["mapping"];
    for (const auto& [key, value] : mapping.json().items()) {
      if (!document.steps.Spend(1 + key.size() / 8)) return;
      if (value == *reference || value == own_name) keys.push_back(key);
    }
    if (keys.empty()) keys.push_back(own_name);
    // The branches may share an enum of all the keys.
    const auto is_key = [&](const Json* value) {
      return document.steps.Spend(keys.size()) && std::count(keys.begin(), keys.end(), *value) > 0;
    };
    if (!values || std::ranges::any_of(*values, is_key)) tag["properties"][name]["enum"] = keys;
  }
  branch.schemas.Add(document.Keep(std::move(tag), discriminator));
}

Json WithoutKeys(const auto& keys) {
  Json::object_t properties;
  for (const std::string_view key : keys) properties.push_back({std::string(key), false});
  return {{"properties", std::move(properties)}};
}

// Narrows `branch` to the objects that lack a key which `other` requires. Returns false if that is
// no way to keep its values out of `other`.
bool ExcludeByKeys(Branch& branch, const Branch& other) {
  const Conjunction& schemas = branch.schemas;
  const Types written = schemas.WrittenTypes(branch.types);
  const Types shared = written & other.schemas.types();
  const std::set<std::string_view> own = RequiredKeys(schemas);
  const bool has_named_keys = !own.empty() || !schemas.All("properties").empty();
  if (shared != kObjectType || !has_named_keys || schemas.Values()) return false;
  branch.types = written;
  std::vector<std::string_view> keys;
  std::ranges::set_difference(RequiredKeys(other.schemas), own, std::back_inserter(keys));
  if (keys.empty()) {
    // If `other` asks for nothing else, every object of this branch fits it too.
    branch.types &= ~kObjectType;
    return other.place.json().size() == 1 && other.place.json().contains("required");
  }
  const auto unwritten = std::ranges::find_if(keys, [&](std::string_view key) {
    return branch.absent_keys.contains(key) || !HasProperty(schemas, key);
  });
  if (unwritten != keys.end() || keys.size() == 1) {
    branch.absent_keys.insert(unwritten != keys.end() ? *unwritten : keys.front());
    return true;
  }
  Json ways = Json::array();
  for (const std::string_view key : keys) {
    if (schemas.document().steps.Spend(64 + key.size()))
      ways.push_back(WithoutKeys(std::array{key}));
  }
  branch.absent_choices.push_back({{"anyOf", std::move(ways)}});
  return true;
}

// Narrows two branches so that neither writes a value that fits the other, if that can be done.
bool Separate(Branch& left, Branch& right, Types types) {
  if (AreDisjoint(left.schemas, right.schemas, types, 0)) return true;
  if ((types & left.schemas.types() & right.schemas.types() & kNullType) != 0) {
    left.types &= ~kNullType;
    right.types &= ~kNullType;
    if (AreDisjoint(left.schemas, right.schemas, types & ~kNullType, 0)) return true;
  }
  const auto exclude = [](Branch& branch, const Branch& other) {
    return (branch.types & other.schemas.types()) == 0 || ExcludeByKeys(branch, other);
  };
  return exclude(left, right) && exclude(right, left);
}

}  // namespace

void SchemaRules::FillChoice(const Task& task, const Field& owner, bool exclusive) {
  const Field choice = owner[exclusive ? "oneOf" : "anyOf"];
  const auto count = task.branches ? task.branches : std::make_shared<size_t>();
  const Field discriminator = owner["discriminator"];
  std::vector<Branch> branches;
  for (size_t i = 0; i < choice.Size() && choice.ok() && rules_.ok(); ++i) {
    Branch& branch = branches.emplace_back(Branch{choice.At(i), task.schemas, task.types});
    branch.schemas.Add(branch.place);
    if (discriminator.json().is_object()) ApplyDiscriminator(discriminator, branch);
    rules_.steps().Spend(16 * branch.schemas.key().size());
    for (size_t j = 0; exclusive && j < i && rules_.ok(); ++j) {
      if (Separate(branches[j], branch, task.types)) continue;
      return choice.Refuse(fmt::format(
          "cannot be enforced, since a value might fit both of its branches {} and {}; use anyOf, "
          "or give each another type, a required property of its own, or one with another const",
          j, i));
    }
    if (!branch.schemas.Values()) rules_.weight().Spend(kWeightPerBranchPair * ++*count);
  }
  SchemaDocument& document = task.schemas.document();
  for (Branch& branch : branches) {
    if (!branch.absent_keys.empty() || !branch.absent_choices.empty()) {
      Json absent = WithoutKeys(branch.absent_keys);
      absent["allOf"] = std::move(branch.absent_choices);
      branch.schemas.Add(document.Keep(std::move(absent), branch.place));
    }
    // XGrammar would copy a shared rule of fixed values into each choice, at no weight here.
    if (!branch.schemas.Values()) branch.schemas.DropTakenChoices();
    rules_.Add(task.rule, {RuleOf(branch.schemas, branch.types, count)});
  }
}

}  // namespace tandem::server
