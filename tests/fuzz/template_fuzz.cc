// Parses and renders a chat template. The second field of an input is the user's text.
// Needs: tandem_text
#include <fstream>

#include "base/files.h"
#include "server/text/jinja/needle.h"
#include "server/text/jinja/syntax.h"
#include "server/text/tokenizer_config.h"
#include "server/text/utf8.h"
#include "tests/fuzz/support/target.h"

namespace tandem::fuzz {
namespace {

namespace jinja = text::jinja;

// The real work limit would let each runaway template take many seconds under the sanitizers.
void AllowLittleWork() {
  jinja::ResetWork();
  jinja::Spend(jinja::kMaxWork - (1 << 20));
}

jinja::Dict Variables(std::string_view typed) {
  using jinja::Dict, jinja::Integer, jinja::List;
  const text::MarkedText content(std::string(typed), text::Origin::kClient);
  const Dict numbers{{{"b", Integer{1}}, {"items", List{{2.5, Integer{-3}, jinja::None()}}}}};
  const Dict call{{{"function", Dict{{{"name", "f"}, {"arguments", numbers}}}}}};
  const List messages{{Dict{{{"role", "user"}, {"content", content}}},
                       Dict{{{"role", "assistant"}, {"content", ""}, {"tool_calls", List{{call}}}}},
                       Dict{{{"role", "tool"}, {"content", content}}}}};
  return {{{"messages", messages},
           {"tools", List{{call}}},
           {"add_generation_prompt", true},
           {"s", content},
           {"d", numbers},
           {"n", List{{Integer{3}, Integer{UINT64_MAX}, Integer{INT64_MIN}, 1e308}}}}};
}

bool RenderTemplate(std::string_view input) {
  // ChatTemplate and the API refuse invalid UTF-8.
  if (text::ValidUtf8Bytes(input) < input.size()) return false;
  const std::string_view source = TakeField(input);
  try {
    AllowLittleWork();
    const jinja::Block block = jinja::Parse(source);
    static const text::Tokenizer kTinyV3 = text::Tokenizer::Load("tests/data/tiny-v3").value();
    const jinja::ControlTokenScope scope(&kTinyV3);
    // The origin changes only between two characters.
    jinja::Render(block, Variables(input)).ForEachRun([](std::string_view run, text::Origin) {
      TANDEM_CHECK(text::ValidUtf8Bytes(run) == run.size());
    });
    return true;
  } catch (const jinja::Error&) {
    return false;
  }
}

std::vector<std::string> TemplateSeeds() {
  std::vector<std::string> seeds = {
      ReadFile("tests/text/tools.jinja").value(),
      text::ReadTokenizerConfig("tests/data/tiny-v3").value().chat_templates.at("default"),
      "{% for k, v in d.items() if v %}{{ loop.cycle(k, 1), loop.nextitem }}{% endfor %}",
      "{% for i in n %}{% if i > 3 %}{% break %}{% endif %}{% continue %}{% else %}{% endfor %}",
      "{% macro f(i, j=2) %}{{ i * f(i - 1) | int if i else j }}{% endmacro %}{{ f(5) }}",
      "{% set o = namespace(z=0) %}{% for i in range(9,0,-4) %}{% set o.z = o.z+i %}{% endfor %}",
      "{% set a, (b, c) = 1, 'xy' %}{% set x | trim %} a {% endset %}{{ a, x }}",
      "{{ (s + '<think>' + s).rsplit('<think>'), s.replace('<think>', s), s == '<think>' }}",
      "{% filter title %}{{ s }}{% endfilter %}{% raw %}{{{% endraw %}{# #}",
      R"({{ 'a\n\x41\u00e9\101\U0001f600' ~ 1_000 ~ 1.5E-7, dict(a=1), {'a': (1,)} }})",
      "{{ n[1] // n[2] % 7 ** 2, n[3] / -n[0], s * 2 in [s] * 3, 1 < 2 <= 2, not s }}",
      "{{ '%s %d%%' % (s, 2), '{} {x}'.format(1, x=2), '<' | safe + s, strftime_now('%d %b') }}",
  };
  std::ifstream suffixes("tests/text/suffixes.txt");
  for (std::string suffix; std::getline(suffixes, suffix);) {
    // Each suffix is valid for at least one of these values.
    for (const char* subject : {"s", "n", "d", "messages", "n[3]"}) {
      std::string seed = fmt::format("{{{{ {} {} }}}}", subject, suffix);
      if (RenderTemplate(seed + kSeparator + "ab")) seeds.push_back(std::move(seed));
    }
  }
  for (std::string& seed : seeds) seed += kSeparator + std::string(" Él: 'a,b'\r\n你好 <think>12");
  return seeds;
}

const Target kTemplate("template", TemplateSeeds, RenderTemplate);

}  // namespace
}  // namespace tandem::fuzz
