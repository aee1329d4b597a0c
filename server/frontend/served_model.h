#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/router.h"
#include "server/text/chat/dialect.h"
#include "server/text/chat_template.h"
#include "server/text/tokenizer.h"

namespace tandem::server {

// What the router knows of the model that it serves. It does not change after Load.
struct ServedModel {
  // From generation_config.json, for the fields that a request leaves out.
  struct SamplingDefaults {
    float temperature = 1;
    int top_k = 0;
    float top_p = 1;
    float min_p = 0;
    float repetition_penalty = 1;
  };

  // An error names the file.
  static absl::StatusOr<ServedModel> Load(const RouterOptions& options);

  // Returns NotFound if a request names another model. An empty name stands for this one.
  absl::Status CheckName(std::string_view requested) const;

  std::string name;
  int vocab_size = 0;
  text::Tokenizer tokenizer;
  text::ChatTemplate chat_template;
  text::Dialect dialect;
  SamplingDefaults sampling;
  // Each of these tokens ends an answer.
  std::vector<Token> eos;
};

}  // namespace tandem::server
