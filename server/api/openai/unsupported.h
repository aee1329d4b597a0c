#pragma once

#include "server/json/fields.h"

namespace tandem::server {

// Refuses, by name, a field of OpenAI's, DeepSeek's or vLLM's API that would change the answer and
// that tandem cannot honour. A value that asks for nothing, such as `"store": false`, passes.
void RefuseUnsupported(const Field& request);

}  // namespace tandem::server
