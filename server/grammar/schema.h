// From JSON Schema to rules. Every text that they match is valid; docs/structured-output.md says
// which valid texts they leave out.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/grammar/conjunction.h"
#include "server/grammar/scalars.h"

namespace tandem::server {

// Translates all of one request's schemas. Errors are left in the Fields' status, and the rules
// then mean nothing.
class SchemaRules {
 public:
  explicit SchemaRules(Rules& rules) : rules_(rules), scalars_(rules) {}

  // The values of `schema` that have one of `types`. An absent schema allows all.
  Rule Translate(const Field& schema, Types types = kAnyType);
  // At the end, refuses any of the schemas that no value satisfies.
  void RefuseEmpty() const;

 private:
  struct Task {
    Rule rule;
    Conjunction schemas;
    Types types;
    // How many branches, other than fixed values, its value has so far. Null for none.
    std::shared_ptr<size_t> branches;
  };

  // The rule is filled in later, so neither depth nor recursion takes any stack.
  Rule RuleOf(const Conjunction& schemas, Types types = kAnyType,
              std::shared_ptr<size_t> branches = nullptr);
  void Fill(Task task);
  // `owner` has the choice: a oneOf if `exclusive`, or else an anyOf.
  void FillChoice(const Task& task, const Field& owner, bool exclusive);
  void FillValues(const Task& task, std::vector<const Json*> values);
  void FillArray(const Task& task);
  // An array whose items all differ.
  void FillSet(const Task& task, const Field& unique);
  void FillObject(const Task& task);
  // An object whose keys the model chooses.
  void FillMap(const Task& task);
  Rule Closing(std::string_view bracket);

  Rules& rules_;
  Scalars scalars_;
  // They are kept to the end, since `made_` knows their schemas by address.
  std::deque<SchemaDocument> documents_;
  std::deque<Task> tasks_;
  std::map<std::pair<Conjunction::Key, Types>, Rule> made_;
  std::map<std::string_view, Rule> closings_;
  std::vector<std::pair<Rule, Field>> roots_;
};

// The grammar of one schema that is given as text, in XGrammar's EBNF, or InvalidArgument.
absl::StatusOr<std::string> GrammarOfSchema(std::string_view text);

}  // namespace tandem::server
