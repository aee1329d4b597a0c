#include "server/net/http_reader.h"

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

namespace tandem::server {

namespace http = boost::beast::http;

// Beast's string body reserves all that Content-Length announces, which costs a client nothing.
// This one grows as the bytes arrive. The names are those that Beast requires.
struct GrowingBody : http::string_body {
  struct reader : http::string_body::reader {  // NOLINT(readability-identifier-naming)
    using http::string_body::reader::reader;

    void init(const boost::optional<uint64_t>& /*length*/, boost::system::error_code& error) {
      error = {};
    }
  };
};

struct HttpReader::Parser : http::request_parser<GrowingBody> {};

HttpReader::HttpReader(size_t max_body_bytes)
    : parser_(std::make_unique<Parser>()), max_body_bytes_(max_body_bytes) {
  parser_->header_limit(kMaxHeaderBytes);
  parser_->body_limit(max_body_bytes);
}

HttpReader::~HttpReader() = default;

HttpReader::Error HttpReader::Read(std::string& input) {
  const bool had_header = has_header();
  boost::system::error_code error;
  size_t used = 0;
  while (!error && used < input.size() && has_header() == had_header && !done()) {
    used += parser_->put(boost::asio::buffer(input) + used, error);
  }
  input.erase(0, used);
  if (!had_header) header_bytes_ += used;
  // Beast limits neither a header that comes line by line, nor a chunk's extensions and trailer.
  const bool stuck = error == http::error::need_more;
  const size_t framing = (had_header ? 0 : header_bytes_) + (stuck ? input.size() : 0);
  if (error == http::error::header_limit || framing > kMaxHeaderBytes) {
    return {431, fmt::format("the headers are over {} KiB", kMaxHeaderBytes >> 10)};
  }
  if (error == http::error::body_limit) {
    return {413, fmt::format("the body is over {} MiB", max_body_bytes_ >> 20)};
  }
  if (error && !stuck) return {400, "the request is not valid HTTP/1.1: " + error.message()};
  return {};
}

bool HttpReader::has_header() const { return parser_->is_header_done(); }

bool HttpReader::done() const { return parser_->is_done(); }

HttpReader::Header HttpReader::header() const {
  const http::request<GrowingBody>& request = parser_->get();
  const bool is_head = request.method() == http::verb::head;
  const bool http_1_1 = request.version() >= 11;
  const auto target = request.target();
  return {.request = {.method = is_head ? "GET" : std::string(request.method_string()),
                      .path = std::string(target.substr(0, target.find('?'))),
                      .authorization = std::string(request[http::field::authorization])},
          .is_head = is_head,
          .http_1_1 = http_1_1,
          .keep_alive = http_1_1 && request.keep_alive(),
          .expects_continue = boost::beast::iequals(request[http::field::expect], "100-continue")};
}

std::string& HttpReader::body() { return parser_->get().body(); }

}  // namespace tandem::server
