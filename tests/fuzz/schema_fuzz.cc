// Reads a JSON Schema and translates it into a grammar. The second field of an input, if there is
// one, is a pattern, which thus needs no quoting.
// Needs: tandem_grammar
#include <nlohmann/json.hpp>

#include "server/grammar/schema.h"
#include "server/json/json.h"
#include "server/text/utf8.h"
#include "tests/fuzz/support/target.h"

namespace tandem::fuzz {
namespace {

bool TranslateSchema(std::string_view input) {
  std::string schema(TakeField(input));
  if (!input.empty()) schema = server::Dump({{"type", "string"}, {"pattern", input}});
  const absl::StatusOr<std::string> grammar = server::GrammarOfSchema(schema);
  TANDEM_CHECK(grammar.ok() || absl::IsInvalidArgument(grammar.status()));
  // Either goes into a protobuf string or a JSON reply.
  const std::string_view said = grammar.ok() ? *grammar : Message(grammar.status());
  TANDEM_CHECK(!said.empty() && text::ValidUtf8Bytes(said) == said.size());
  return grammar.ok();
}

std::vector<std::string> SchemaSeeds() {
  std::vector<std::string> seeds = {
      R"({"type":"object","properties":{"é\n":{"type":["string","null"]},"b":{"const":[1,{}]}},
          "required":["b"],"additionalProperties":false,"title":"T"})",
      R"({"type":"object","additionalProperties":{"type":"boolean"},"minProperties":1})",
      R"({"type":"object","propertyNames":{"pattern":"^k"},"maxProperties":2})",
      R"({"type":"array","prefixItems":[true,{"enum":["a",2.5,null]}],"items":{"type":"number"},
          "minItems":1,"maxItems":5})",
      R"({"$defs":{"a/b":{"anyOf":[{"type":"null"},{"items":{"$ref":"#"}}]}},"$ref":"#/$defs/a~1b"})",
      R"({"allOf":[{"type":"integer","minimum":-17},{"exclusiveMaximum":9007199254740993}]})",
      R"({"type":"number","exclusiveMinimum":-0.25,"maximum":1.5e3})",
      R"({"type":"integer","multipleOf":3,"minimum":0,"maximum":50})",
      R"({"oneOf":[{"type":"string","minLength":2,"maxLength":9},{"type":"integer"}]})",
  };
  for (const char* format : {"date-time", "duration", "email", "ipv4", "uuid"}) {
    seeds.push_back(fmt::format(R"({{"type":"string","format":"{}"}})", format));
  }
  for (const char* pattern :
       {R"(^(?:a|[^b-d\s]+?)\.\d{2,4}$)", R"(\u00e9*\x41\w?(世|.){3}["\\])"}) {
    seeds.push_back(kSeparator + std::string(pattern));
  }
  return seeds;
}

const Target kSchema("schema", SchemaSeeds, TranslateSchema);

}  // namespace
}  // namespace tandem::fuzz
