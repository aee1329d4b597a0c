// What tells one model from every other. Routers, workers and caches must agree on it.
#pragma once

#include <string>

namespace tandem {

// The first three are digests of a checkpoint's files, in hex. A part is empty if the process has
// no such files: a router does not read weights.
struct ModelIdentity {
  std::string config;
  std::string tokenizer;
  std::string weights;
  // The hub's commit, if the model was given by its hub name.
  std::string revision;
};

}  // namespace tandem
