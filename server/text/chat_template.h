// Turns a conversation into a prompt with the checkpoint's Jinja template, as transformers does.
#pragma once

#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "base/status.h"

namespace tandem::text {

// Immutable, so any number of threads may use one. Copies are cheap.
class ChatTemplate {
 public:
  // Uses the first that exists of `override_file` (unless empty), chat_template.jinja and the
  // chat_template of tokenizer_config.json. A checkpoint with none loads, and fails in Render.
  // Syntax that is wrong or not supported is refused by name, with its line.
  static absl::StatusOr<ChatTemplate> Load(const std::filesystem::path& folder,
                                           const std::filesystem::path& override_file = {});

  // `variables` is an object with `messages`, and any of `add_generation_prompt` (false), `tools`
  // (none), `documents` (none) and the template's own switches. bos_token and the other special
  // tokens are filled in. Every failure is InvalidArgument; raise_exception gives its own text.
  absl::StatusOr<std::string> Render(const nlohmann::ordered_json& variables) const;

 private:
  struct Parts;
  explicit ChatTemplate(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace tandem::text
