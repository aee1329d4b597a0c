#pragma once

#include <chrono>

#include "access/credentials.h"
#include "base/address.h"
#include "base/timeouts.h"

namespace tandem::tools {

// How a command-line client reaches a server.
struct ClientOptions {
  // The router's gRPC address.
  Address router;
  access::Options access;
  // The limit for connecting, and for each call that does not wait for the model.
  std::chrono::milliseconds timeout = Timeouts().connect;
};

}  // namespace tandem::tools
