// What tells one model from every other. Routers, workers and caches must agree on it.
#pragma once

#include <string>
#include <string_view>

namespace tandem {

// Stands for the digest of the weights under --random-weights.
inline constexpr std::string_view kRandomWeights = "random";

// The digests are SHA-256 in hex, as docs/models.md defines them. A part is empty if the process
// does not know it: a router needs no weights, and a worker needs no tokenizer.
struct ModelIdentity {
  bool operator==(const ModelIdentity&) const = default;

  std::string config;
  std::string tokenizer;
  std::string weights;
  // The hub's commit, if the files are in the hub's cache.
  std::string revision;

  // Only a router sets these two. This is the digest of the chat templates and of
  // generation_config.json, which workers never read.
  std::string chat;
  // The sampled fingerprint of the weights in the router's folder. It is known even if they are too
  // large for a router to hash.
  std::string sampled_weights;
};

}  // namespace tandem
