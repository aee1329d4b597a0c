// Writes events as tandem.v1's messages. `Response` is ChatCompletion, ChatCompletionChunk or
// Completion.
#pragma once

#include "server/frontend/call.h"
#include "server/frontend/served_model.h"
#include "tandem/v1/chat.pb.h"

namespace tandem::server {

// A message with the call's id, and with no choices or usage yet.
template <typename Response>
Response NewResponse(const Call& call, const ServedModel& model);

template <typename Response>
void AddChoice(const ChoiceDelta& delta, const ServedModel& model, Response& response);

void FillUsage(const Usage& usage, v1::Usage& out);

}  // namespace tandem::server
