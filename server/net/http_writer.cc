#include "server/net/http_writer.h"

#include <boost/beast/core/buffers_to_string.hpp>
#include <boost/beast/http/chunk_encode.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/message.hpp>
#include <utility>

namespace tandem::server {
namespace {

using BeastResponse = boost::beast::http::response<boost::beast::http::empty_body>;

constexpr unsigned kHttp11 = 11;

std::string SerializeHeader(const BeastResponse& response) {
  const BeastResponse::fields_type::writer writer(response, kHttp11, response.result_int());
  return boost::beast::buffers_to_string(writer.get());
}

}  // namespace

std::string HttpWriter::Continue() {
  return SerializeHeader(BeastResponse(boost::beast::http::status::continue_, kHttp11));
}

std::string HttpWriter::Write(const HttpReader::Header& request, const HttpPart& part) {
  namespace http = boost::beast::http;
  std::string bytes;
  if (!std::exchange(wrote_header_, true)) {
    BeastResponse response(http::int_to_status(part.status), kHttp11);
    for (const auto& [name, value] : part.headers) response.insert(name, value);
    chunked_ = !part.last && request.http_1_1;
    if (chunked_) response.chunked(true);
    if (part.last) response.content_length(part.body.size());
    response.keep_alive(request.keep_alive);
    bytes = SerializeHeader(response);
  }
  if (request.is_head) return bytes;
  if (!chunked_) return std::move(bytes) + part.body;
  // An empty chunk would end the body.
  if (!part.body.empty()) {
    bytes += boost::beast::buffers_to_string(http::make_chunk(boost::asio::buffer(part.body)));
  }
  if (part.last) bytes += boost::beast::buffers_to_string(http::make_chunk_last());
  return bytes;
}

}  // namespace tandem::server
