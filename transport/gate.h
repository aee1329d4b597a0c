// Mutual authentication of a new connection, by a secret that the listener has drawn and has given
// to its peers some other way. The secret itself is never sent on the connection:
//
//   caller    the protocol's version, a label, a nonce, and proof 1
//   listener  a nonce, and proof 2
//   caller    proof 3
//   listener  one byte, which says that the caller is admitted
//
// Proof N is HMAC-SHA-256(secret, N and all fields so far). Proof 1 could be a replay, so it admits
// no one, but the listener sends nothing to a peer that lacks it. What follows the handshake is
// neither encrypted nor signed.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "transport/lobby.h"
#include "transport/socket.h"

namespace tandem::transport {

// Returns 32 random bytes.
std::string NewSecret();

// All that a caller needs in order to be admitted.
struct GateAddress {
  std::string address;
  std::string secret;
};

// Takes a connection whose caller has proven the secret. It must not block.
using OnAdmitted = std::function<void(Descriptor socket, uint64_t label)>;

// Accepts connections until the result is destroyed, and calls `on_admitted` on the lobby's thread.
std::unique_ptr<Lobby> OpenGate(Descriptor listener, std::string secret, LobbyOptions options,
                                OnAdmitted on_admitted);

struct GateCall {
  // Opens a connection to the listener.
  std::function<absl::StatusOr<Descriptor>()> connect;
  std::string secret;
  // Tells the listener what the connection is for.
  uint64_t label = 0;
  // Limits each wait for the listener.
  std::chrono::milliseconds timeout;
  // A stop request makes the handshake fail.
  std::stop_token stop;
};

// Returns a connection on which both ends have proven the secret. If the listener hangs up, it
// tries a few more times, since a crowded lobby may have closed the connection unread.
absl::StatusOr<Descriptor> PassGate(const GateCall& call);

}  // namespace tandem::transport
