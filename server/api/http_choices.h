// The parts of a choice, in the JSON of OpenAI's API.
#pragma once

#include "server/json/json.h"
#include "server/lifecycle/types.h"
#include "server/text/tokenizer.h"

namespace tandem::server {

// A `message`, or in a stream a `delta`. If the model `reasons`, it always has a
// `reasoning_content`, since programs written for DeepSeek read that without looking.
Json MessageJson(const text::Reply& reply, bool first, bool stream, bool reasons);

Json ChatLogprobs(const Update& update, const text::Tokenizer& tokenizer);

Json CompletionLogprobs(const Update& update, const text::Tokenizer& tokenizer);

}  // namespace tandem::server
