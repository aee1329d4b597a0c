// The fields of a request other than its prompt. Errors are left in the Field's status.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/api/model.h"
#include "server/json/fields.h"

namespace tandem::server {

enum class Endpoint { kChat, kCompletion };

// Over all of a request's prompts.
inline constexpr int kMaxChoices = 256;

struct Parameters {
  cluster::Sampling sampling;
  // For each prompt.
  int choices = 1;
  std::optional<int> max_tokens;
  int min_tokens = 0;
  std::vector<std::string> stops;
  std::vector<Token> stop_tokens;
  std::string cache_salt;
  bool skip_special_tokens = true;
  bool echo = false;
  bool stream = false;
  bool include_usage = false;
};

// Picks a seed if the request has none.
Parameters ReadParameters(const Field& request, Endpoint endpoint, const Model& model);

// Overwrites those of the settings that a checkpoint can give defaults for which `fields` has.
void ReadDistribution(const Field& fields, cluster::Sampling& sampling);

std::vector<Token> ReadTokens(const Field& list, int vocab_size, size_t most = SIZE_MAX);

}  // namespace tandem::server
