#pragma once

#include <vector>

#include "server/api/request.h"
#include "server/json/fields.h"

namespace tandem::server {

// Reads the `messages` of a Chat Completions request. Errors are left in the Field's status.
std::vector<ChatMessage> ReadMessages(const Field& messages);

}  // namespace tandem::server
