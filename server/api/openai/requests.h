// Reads the JSON of OpenAI's Chat Completions and Completions APIs into the typed request.
// `vocab_size` is only for error messages.
#pragma once

#include <string_view>

#include "server/api/request.h"

namespace tandem::server {

absl::Status ReadCompletionRequest(std::string_view text, bool chat, int vocab_size,
                                   GenerateRequest& request);

// The body has either `messages` or `prompt`. Only the fields that shape the prompt are read.
absl::Status ReadTokenizeRequest(std::string_view text, int vocab_size, GenerateRequest& request);

}  // namespace tandem::server
