#include "server/frontend/prompt.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "server/api/validation.h"
#include "server/frontend/template_variables.h"
#include "server/lifecycle/context_error.h"
#include "server/text/chat/conversation.h"
#include "server/text/marked_text.h"

namespace tandem::server {
namespace {

// Over all of a request's prompts. A list of token ids cannot be longer either.
constexpr size_t kMaxPromptTokens = kMaxJsonValues;

// `Text` is a std::string for a raw prompt, and a text::MarkedText for a chat.
template <typename Text>
absl::StatusOr<std::vector<Token>> EncodePrompt(const Text& prompt, bool add_special,
                                                const ServedModel& model,
                                                std::optional<int> context,
                                                const std::stop_token& stop,
                                                size_t earlier_tokens = 0) {
  const auto too_long = [&] {
    return ContextLengthExceeded(
        InvalidArgument("the prompt has {} bytes, far more than fit in the context of {} tokens",
                        prompt.size(), *context));
  };
  // Normalization can shrink text to a third.
  if (context && prompt.size() / 3 / model.tokenizer.MaxTokenBytes() > size_t{1} + *context) {
    return too_long();
  }
  // A prompt that is only somewhat too long is counted, so that its client can tell what to cut.
  const size_t counted = context ? size_t{2} * *context : SIZE_MAX;
  const size_t left = kMaxPromptTokens - std::min(earlier_tokens, kMaxPromptTokens);
  absl::StatusOr<std::vector<Token>> tokens = model.tokenizer.Encode(
      prompt, add_special, {.max_tokens = std::min(counted, left), .stop = stop});
  if (absl::IsOutOfRange(tokens.status())) {
    return counted <= left
               ? too_long()
               : InvalidArgument("the request's prompts have over {} tokens", kMaxPromptTokens);
  }
  RETURN_IF_ERROR(tokens.status());
  for (const Token token : *tokens) {
    if (token < model.vocab_size) continue;
    return InvalidArgument("the prompt has the token {}, which the model has no embedding for",
                           Quote(model.tokenizer.Bytes(token)));
  }
  return tokens;
}

absl::Status CheckReasoningSwitch(const ChatInput& chat, const text::Dialect& dialect,
                                  const TokenizedPrompt& prompt) {
  const std::optional<bool> wanted = WantsReasoning(chat);
  if (!wanted || dialect.switches_reasoning) return absl::OkStatus();
  if (*wanted ? dialect.reasons : !prompt.starts_in_reasoning()) return absl::OkStatus();
  return InvalidArgument("{} is not supported: the chat template cannot turn reasoning {}",
                         chat.thinking ? "thinking" : "reasoning_effort", *wanted ? "on" : "off");
}

// A system message may teach the model how to write its reasoning and its calls, so those markers
// keep their meaning there. The others do not, since it often quotes documents and users.
void KeepAnswerMarkersInSystemText(const ServedModel& model, Json& messages) {
  std::vector<std::pair<std::string, std::string>> replacements;
  for (const auto* markers : {&model.dialect.reasoning_markers, &model.dialect.call_markers}) {
    for (const Token token : *markers) {
      const std::string_view marker = model.tokenizer.Bytes(token);
      replacements.emplace_back(marker, text::AsMarkup(marker));
    }
  }
  for (Json& message : messages) {
    if (message["role"] != "system") continue;
    absl::StrReplaceAll(replacements, &message["content"].get_ref<std::string&>());
  }
}

absl::StatusOr<TokenizedPrompt> TokenizeChat(GenerateRequest& request, const ServedModel& model,
                                             std::optional<int> context,
                                             const std::stop_token& stop) {
  auto& chat = std::get<ChatInput>(request.input);
  if (chat.thinking_is_hint && !model.dialect.switches_reasoning) chat.thinking.reset();
  ASSIGN_OR_RETURN(Json variables, TakeTemplateVariables(chat, request.tools, model.dialect));
  KeepAnswerMarkersInSystemText(model, variables["messages"]);
  ASSIGN_OR_RETURN(
      const text::ChatPrompt rendered,
      RenderConversation(model.chat_template.ForPrompt(model.tokenizer, stop), model.dialect,
                         std::move(variables), ContinuationField(chat).has_value()));
  TokenizedPrompt prompt{.opening = rendered.opening};
  RETURN_IF_ERROR(CheckReasoningSwitch(chat, model.dialect, prompt));
  const bool add_special = request.add_special_tokens.value_or(false);
  const text::MarkedText marked = text::MarkedText::Parse(rendered.text, text::Origin::kTemplate);
  ASSIGN_OR_RETURN(prompt.tokens, EncodePrompt(marked, add_special, model, context, stop));
  return prompt;
}

}  // namespace

absl::StatusOr<std::vector<TokenizedPrompt>> TokenizePrompts(GenerateRequest& request,
                                                             const ServedModel& model,
                                                             std::optional<int> context,
                                                             const std::stop_token& stop) {
  std::vector<TokenizedPrompt> prompts;
  if (request.chat() != nullptr) {
    ASSIGN_OR_RETURN(prompts.emplace_back(), TokenizeChat(request, model, context, stop));
    return prompts;
  }
  size_t earlier_tokens = 0;
  for (RawPrompt& raw : std::get<std::vector<RawPrompt>>(request.input)) {
    TokenizedPrompt& prompt = prompts.emplace_back();
    if (std::string* text = std::get_if<std::string>(&raw.content)) {
      prompt.add_special = request.add_special_tokens.value_or(true);
      ASSIGN_OR_RETURN(prompt.tokens, EncodePrompt(*text, prompt.add_special, model, context, stop,
                                                   earlier_tokens));
      prompt.text = std::move(*text);
    } else {
      prompt.tokens = std::get<std::vector<Token>>(std::move(raw.content));
    }
    earlier_tokens += prompt.tokens.size();
  }
  return prompts;
}

}  // namespace tandem::server
