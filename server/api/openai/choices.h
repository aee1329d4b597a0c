// The parts of a choice, in the JSON of OpenAI's API.
#pragma once

#include "server/api/events.h"
#include "server/json/json.h"
#include "server/text/tokenizer.h"

namespace tandem::server {

// A `message`, or in a stream a `delta`. If the model `reasons`, it always has a
// `reasoning_content`, since programs written for DeepSeek read that without looking.
Json MessageJson(const text::Reply& reply, bool first, bool stream, bool reasons);

Json ChatLogprobs(const ChoiceDelta& delta, const text::Tokenizer& tokenizer);

Json CompletionLogprobs(const ChoiceDelta& delta, const text::Tokenizer& tokenizer);

}  // namespace tandem::server
