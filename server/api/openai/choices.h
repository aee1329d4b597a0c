// The parts of a choice, in the JSON of OpenAI's API.
#pragma once

#include "server/api/events.h"
#include "server/json/json_writer.h"
#include "server/text/tokenizer.h"

namespace tandem::server {

// Writes a `message`, or in a stream a `delta`. If the model `reasons`, it always has a
// `reasoning_content`, since programs written for DeepSeek read that without looking.
void WriteMessage(text::Reply reply, bool first, bool stream, bool reasons, JsonWriter& json);

// For both, `tokenizer` must live until the text has been taken from `json`.
void WriteChatLogprobs(PackedLogprobs logprobs, const text::Tokenizer& tokenizer, JsonWriter& json);
void WriteCompletionLogprobs(PackedLogprobs logprobs, const text::Tokenizer& tokenizer,
                             JsonWriter& json);

}  // namespace tandem::server
