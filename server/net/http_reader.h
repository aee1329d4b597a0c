#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "server/json/json.h"
#include "server/net/http_routes.h"

namespace tandem::server {

inline constexpr size_t kMaxHeaderBytes = size_t{32} << 10;

// Reads one HTTP/1.1 request incrementally, within the limits on its size.
class HttpReader {
 public:
  struct Header {
    HttpRequest request;
    bool is_head = false;
    bool http_1_1 = false;
    bool keep_alive = false;
    bool expects_continue = false;
  };
  // An HTTP status, or 0 if there is no error.
  struct Error {
    int status = 0;
    std::string reason;
  };

  explicit HttpReader(size_t max_body_bytes = kMaxBodyBytes);
  ~HttpReader();

  // Consumes what it can of `input`. It returns once after the header, and again after the body.
  Error Read(std::string& input);

  bool has_header() const;
  bool done() const;
  // Is valid once has_header(). The request in it has no body.
  Header header() const;
  std::string& body();

 private:
  struct Parser;
  const std::unique_ptr<Parser> parser_;
  const size_t max_body_bytes_;
  size_t header_bytes_ = 0;
};

}  // namespace tandem::server
