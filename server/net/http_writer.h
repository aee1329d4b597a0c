#pragma once

#include <string>

#include "server/net/http_reader.h"

namespace tandem::server {

// Serializes the parts of one response. A response of several parts is chunked, unless its client
// speaks HTTP/1.0; the end of the connection then marks the end of the body.
class HttpWriter {
 public:
  // The interim response that asks a client to send its body.
  static std::string Continue();

  // Returns the bytes to send for the next part, which may be none. `request` is the one that the
  // response is for.
  std::string Write(const HttpReader::Header& request, const HttpPart& part);

 private:
  bool wrote_header_ = false;
  bool chunked_ = false;
};

}  // namespace tandem::server
