// The rules that a request must meet, whichever protocol brought it. Every error is
// InvalidArgument, and names the field.
#pragma once

#include <climits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/api/request.h"
#include "server/json/fields.h"

namespace tandem::server {

// An adapter checks the number of prompts, tools and messages before it reads them, since the typed
// form of a long list would take far more memory than the request does. kMaxChoices also bounds the
// choices of all prompts together.
inline constexpr int kMaxChoices = 256;
inline constexpr size_t kMaxTools = 512;

// The values that a numeric field allows.
struct Range {
  // Such as "a whole number from 1 to 256".
  std::string ToString() const;

  double min;
  double max;
  bool whole = false;
};

inline constexpr Range kChoicesRange{1, kMaxChoices, true};
inline constexpr Range kTemperatureRange{0, 2};
inline constexpr Range kTopKRange{-1, INT_MAX, true};
inline constexpr Range kProbabilityRange{0, 1};
inline constexpr Range kRepetitionPenaltyRange{0.01, 100};
inline constexpr Range kPenaltyRange{-2, 2};
inline constexpr Range kLogitBiasRange{-100, 100};
inline constexpr Range kTopLogprobsRange{0, 20, true};
inline constexpr Range kMaxCompletionTokensRange{1, INT_MAX, true};
// A completion may ask for no tokens, so that its prompt is only scored.
Range MaxTokensRange(bool chat);
Range MinTokensRange(const SamplingParams& sampling);

// What some fields must be, in the words of their errors.
inline constexpr std::string_view kExpectedMessages = "a list of at least one message";
inline constexpr std::string_view kExpectedContent = "a string or a list of text parts";
inline constexpr std::string_view kExpectedPrompt = "a string or a list of token ids";
inline constexpr std::string_view kExpectedChosenTool = "the name of one of the tools";
inline constexpr std::string_view kExpectedToolType =
    R"("function" (other tools are not supported))";
inline constexpr std::string_view kExpectedToolCallType = R"("function")";
inline constexpr std::string_view kExpectedThinkingType = R"("enabled" or "disabled")";
inline constexpr std::string_view kExpectedFormatType = R"("text", "json_object" or "json_schema")";

// Checks all that does not depend on the chat template, the tokenizer or the context length.
absl::Status Validate(const GenerateRequest& request, int vocab_size);

// `parts` counts the content parts and the tool calls of all messages.
absl::Status CheckChatSize(size_t messages, size_t parts);

absl::Status CheckTokenIds(std::string_view field, std::span<const Token> tokens, int vocab_size);
// Reads a JSON list of whole numbers, for CheckTokenIds. Errors are left in the Field's status.
std::vector<Token> ReadTokenIds(const Field& list, int vocab_size);

// "<field> must be <expected>, not "<given>"", or that the field is missing.
absl::Status UnexpectedText(std::string_view field, std::string_view expected,
                            std::optional<std::string_view> given);
absl::Status BadLogitBiasKey(std::string_view key, int vocab_size);

// The field that asks to continue the chat's last message, if one does.
std::optional<std::string> ContinuationField(const ChatInput& chat);
// The tools that the model may call. It is empty if the model is to see no tools.
std::vector<const Tool*> CallableTools(const ToolOptions& options);

}  // namespace tandem::server
