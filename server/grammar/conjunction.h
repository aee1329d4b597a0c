// The schemas that one value must satisfy together. Errors are left in the Fields' status.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "server/grammar/document.h"

namespace tandem::server {

// A set of JSON's types, with numbers split into whole ones and the rest.
using Types = unsigned;
inline constexpr Types kNullType = 1, kBooleanType = 2, kIntegerType = 4, kFractionType = 8,
                       kStringType = 16, kArrayType = 32, kObjectType = 64, kAnyType = 127;

Types TypeOf(const Json& value);

// With no schemas, it allows any value. It is cheap to copy, and the document outlives it.
class Conjunction {
 public:
  explicit Conjunction(SchemaDocument& document) : document_(&document) {}

  // Also adds what its `$ref` and `allOf` name, and refuses keywords that cannot be enforced. An
  // absent schema adds nothing.
  void Add(const Field& written);

  // Removes one `anyOf` or `oneOf` from what is still to be satisfied, and returns the schema
  // that has it.
  std::optional<Field> TakeChoice(std::string_view keyword);
  // Forgets the schemas that said nothing but a choice which has been taken. A branch that is a
  // mere reference then shares its rules with the other uses of that reference.
  void DropTakenChoices();

  // The value of a keyword in each schema that has it.
  std::vector<Field> All(std::string_view keyword) const;
  // The strictest value of a keyword that bounds a count, such as minItems or maxLength.
  int LowerBound(std::string_view keyword) const;
  std::optional<int> UpperBound(std::string_view keyword) const;

  // The types that `type`, `enum` and `const` allow.
  Types types() const;
  // The types that the other keywords apply to.
  Types mentioned() const;
  // Those of `allowed` that an answer may have. A schema with `properties` and no `type` means an
  // object, and likewise for other keywords.
  Types WrittenTypes(Types allowed) const;
  // The values that every `enum` and `const` allows, or nothing if there is no such keyword.
  std::optional<std::vector<const Json*>> Values() const;

  Conjunction Member(std::string_view name) const;
  Conjunction Item(size_t index) const;
  // How many items have schemas of their own.
  size_t PrefixLength() const;

  // Equal keys mean equal conjunctions.
  using Key = std::vector<std::pair<const Json*, unsigned>>;
  Key key() const;
  SchemaDocument& document() const { return *document_; }

 private:
  struct Part {
    Field schema;
    // A bit for each of the two choices that has been taken.
    unsigned taken = 0;
  };

  SchemaDocument* document_;
  std::vector<Part> parts_;
};

}  // namespace tandem::server
