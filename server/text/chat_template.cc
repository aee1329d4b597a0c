#include "server/text/chat_template.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "server/text/jinja/needle.h"
#include "server/text/jinja/syntax.h"
#include "server/text/marked_text.h"
#include "server/text/tokenizer_config.h"
#include "server/text/utf8.h"

namespace tandem::text {
namespace {

// The places in the variables that matter for the origin of a string.
enum class Place : uint8_t { kVariables, kMessages, kMessage, kAnswer, kTrustedField, kOther };

// A role has been validated, and templates build markers from it, as in `'<|' + role + '|>'`. An
// earlier answer must give the ids that the model wrote, its <think> and its calls included.
Place PlaceOfField(Place object, std::string_view key) {
  if (object == Place::kVariables && key == "messages") return Place::kMessages;
  const bool trusted =
      ((object == Place::kMessage || object == Place::kAnswer) && key == "role") ||
      (object == Place::kAnswer && (key == "content" || key == "reasoning_content"));
  return trusted ? Place::kTrustedField : Place::kOther;
}

Place PlaceOfItem(Place list, const nlohmann::ordered_json& item) {
  if (list != Place::kMessages) return Place::kOther;
  const auto role = item.find("role");
  return role != item.end() && *role == "assistant" ? Place::kAnswer : Place::kMessage;
}

jinja::Value FromJson(const nlohmann::ordered_json& json, Place place, int& depth) {
  if (json.is_string()) {
    return MarkedText::Parse(json.get_ref<const std::string&>(),
                             place == Place::kTrustedField ? Origin::kTemplate : Origin::kClient);
  }
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned()) return jinja::Integer{json.get<uint64_t>()};
  if (json.is_number_integer()) return jinja::Integer{json.get<int64_t>()};
  if (json.is_number()) return json.get<double>();
  if (!json.is_structured()) return jinja::None();
  const jinja::Level level(depth, jinja::kMaxValueDepth);
  jinja::CheckItems(json.size());
  if (json.is_array()) {
    jinja::List list;
    for (const auto& item : json) list.Push(FromJson(item, PlaceOfItem(place, item), depth));
    return list;
  }
  jinja::Dict dict;
  for (const auto& entry : json.items()) {
    dict.entries.emplace_back(MarkedText::Parse(entry.key(), Origin::kClient),
                              FromJson(entry.value(), PlaceOfField(place, entry.key()), depth));
  }
  return dict;
}

absl::Status ToStatus(const jinja::Error& error, std::string_view origin) {
  if (error.line == jinja::Error::kRaised) return InvalidArgument("{}", error.what());
  if (error.line == 0) return InvalidArgument("{}: {}", origin, error.what());
  return InvalidArgument("{}, line {}: {}", origin, error.line, error.what());
}

struct Template {
  std::string source;
  jinja::Block block;
};

absl::StatusOr<Template> ParseTemplate(std::string_view source, std::string_view origin) {
  source = WithoutBom(source);
  if (const size_t valid = ValidUtf8Bytes(source); valid < source.size()) {
    return InvalidArgument("{} is not valid UTF-8 at byte {}", origin, valid);
  }
  try {
    jinja::ResetWork();
    return Template{std::string(source), jinja::Parse(source)};
  } catch (const jinja::Error& error) {
    return ToStatus(error, origin);
  }
}

absl::StatusOr<Template> ReadTemplate(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string source, ReadFile(path));
  ASSIGN_OR_RETURN(Template parsed, ParseTemplate(source, path.string()));
  if (parsed.block.empty()) return InvalidArgument("the chat template {} is empty", path.string());
  return parsed;
}

}  // namespace

struct ChatTemplate::Parts {
  std::map<std::string, std::string> special_tokens;
  // By name. transformers takes "tool_use", if it is there, for a request with tools.
  std::map<std::string, Template> templates;
};

absl::StatusOr<ChatTemplate> ChatTemplate::Load(const std::filesystem::path& folder,
                                                const std::filesystem::path& override_file) {
  ASSIGN_OR_RETURN(TokenizerConfig config, ReadTokenizerConfig(folder));
  const auto parts = std::make_shared<Parts>();
  parts->special_tokens = std::move(config.special_tokens);
  if (!override_file.empty()) {
    ASSIGN_OR_RETURN(parts->templates["default"], ReadTemplate(override_file));
    return ChatTemplate(parts);
  }
  for (const auto& [name, file] : {std::pair{"default", "chat_template.jinja"},
                                   {"tool_use", "additional_chat_templates/tool_use.jinja"}}) {
    if (!IsPresent(folder / file)) continue;
    ASSIGN_OR_RETURN(parts->templates[name], ReadTemplate(folder / file));
  }
  if (!parts->templates.empty()) return ChatTemplate(parts);
  const std::string origin = "the chat_template of " + (folder / "tokenizer_config.json").string();
  for (const auto& [name, source] : config.chat_templates) {
    if (source.empty() || (name != "default" && name != "tool_use")) continue;
    ASSIGN_OR_RETURN(parts->templates[name], ParseTemplate(source, origin));
  }
  return ChatTemplate(parts);
}

bool ChatTemplate::Mentions(std::string_view text) const {
  return std::ranges::any_of(parts_->templates, [&](const auto& named) {
    return named.second.source.find(text) != std::string::npos;
  });
}

ChatTemplate ChatTemplate::ForPrompt(const Tokenizer& tokenizer, std::stop_token stop) const {
  ChatTemplate copy(parts_);
  copy.tokenizer_ = tokenizer;
  copy.stop_ = std::move(stop);
  return copy;
}

absl::StatusOr<std::string> ChatTemplate::Render(const nlohmann::ordered_json& variables) const {
  if (!variables.is_object()) return InvalidArgument("a template's variables must be an object");
  const bool has_tools = variables.contains("tools") && !variables["tools"].is_null();
  auto chosen = parts_->templates.find(has_tools ? "tool_use" : "default");
  if (chosen == parts_->templates.end()) chosen = parts_->templates.find("default");
  if (chosen == parts_->templates.end()) {
    return InvalidArgument(
        "the model has no chat template; use /v1/completions, or give one with --chat-template");
  }
  try {
    jinja::ResetWork(stop_);
    const jinja::ControlTokenScope scope(tokenizer_ ? &*tokenizer_ : nullptr);
    int depth = 0;
    jinja::Dict given = *FromJson(variables, Place::kVariables, depth).Get<jinja::Dict>();
    // A look-up takes the first entry of a name, so these are defaults.
    for (const auto& [role, token] : parts_->special_tokens)
      given.entries.emplace_back(role, token);
    given.entries.emplace_back("add_generation_prompt", false);
    given.entries.emplace_back("tools", jinja::None());
    given.entries.emplace_back("documents", jinja::None());
    const MarkedText text = jinja::Render(chosen->second.block, given);
    return tokenizer_ ? text.ToMarkedString() : text.str();
  } catch (const jinja::Error& error) {
    if (stop_.stop_requested()) return absl::CancelledError("rendering was stopped");
    return ToStatus(error, "chat template");
  }
}

}  // namespace tandem::text
