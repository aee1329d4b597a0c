#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/status.h"

namespace tandem {

// A host name or an IP address, with a TCP port. For a listener, port 0 means any free port.
struct Address {
  std::string host;
  uint16_t port = 0;

  // Reads "HOST:PORT" or "[IPV6]:PORT". With `port_optional`, a host alone gets port 0.
  static absl::StatusOr<Address> Parse(std::string_view text, bool port_optional = false);

  std::string ToString() const;
  bool operator==(const Address&) const = default;
};

}  // namespace tandem
