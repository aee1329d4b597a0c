// Turns a conversation into a prompt with the checkpoint's Jinja template, as transformers does.
#pragma once

#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "base/status.h"
#include "server/text/tokenizer.h"

namespace tandem::text {

// Immutable, so any number of threads may use one. Copies are cheap.
class ChatTemplate {
 public:
  // Uses the first that exists of `override_file` (unless empty), chat_template.jinja and the
  // chat_template of tokenizer_config.json. A checkpoint with none loads, and fails in Render.
  // Syntax that is wrong or not supported is refused by name, with its line. As in Jinja, an
  // unknown filter or test within a condition fails only the render that reaches it.
  static absl::StatusOr<ChatTemplate> Load(const std::filesystem::path& folder,
                                           const std::filesystem::path& override_file = {});

  // Whether the source of any of the checkpoint's templates contains `text`.
  bool Mentions(std::string_view text) const;

  // Returns a copy for rendering one client's prompt, whose Render differs in three ways:
  // - It returns a marked string (see marked_text.h). Every string of the variables is the
  //   client's, except a message's role, an assistant's content and reasoning_content, and what has
  //   marks of its own.
  // - A search for one of `tokenizer`'s control tokens does not find it in the client's text.
  // - It returns Cancelled soon after `stop` is requested.
  ChatTemplate ForPrompt(const Tokenizer& tokenizer, std::stop_token stop) const;

  // `variables` is an object with `messages`, and any of `add_generation_prompt` (false), `tools`
  // (none), `documents` (none) and the template's own switches. bos_token and the other special
  // tokens are filled in. Other failures are InvalidArgument; raise_exception gives its own text.
  absl::StatusOr<std::string> Render(const nlohmann::ordered_json& variables) const;

 private:
  struct Parts;
  explicit ChatTemplate(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
  // These are set by ForPrompt.
  std::optional<Tokenizer> tokenizer_;
  std::stop_token stop_;
};

}  // namespace tandem::text
