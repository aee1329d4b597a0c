#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>

#include "server/net/body_budget.h"
#include "server/net/connection_table.h"
#include "server/net/http_reader.h"
#include "server/net/http_server.h"
#include "server/net/http_writer.h"
#include "server/net/stream_pool.h"

namespace tandem::server {

// What a server's connections share.
struct HttpContext {
  HttpServer::Options options;
  HttpRoutes routes;
  ConnectionTable connections{kApiDescriptorPercent, std::nullopt, options.max_connections};
  BodyBudget bodies{size_t{256} << 20};
};

// Serves one connection's requests, one after another. It lives while an operation on its stream is
// pending.
class HttpConnection : public std::enable_shared_from_this<HttpConnection> {
 public:
  HttpConnection(std::unique_ptr<ClientStream> stream, Address peer, HttpContext& context)
      : stream_(std::move(stream)), peer_(std::move(peer)), context_(context) {}
  ~HttpConnection() { context_.bodies.End(body_id_); }

  void Start();

 private:
  enum class State { kReading, kResponding, kLingering, kClosed };
  using Steady = std::chrono::steady_clock;
  using Step = void (HttpConnection::*)(size_t);

  // Returns a completion that runs `step` if the operation succeeds, and else closes the
  // connection.
  ClientStream::Done Then(Step step);
  // Returns a function that posts `step` to the stream. Any thread may call it, at any time.
  std::function<void()> Later(std::function<void(HttpConnection&)> step);

  void BeginRequest(size_t = 0);
  void KeepReading();
  void OnRead(size_t bytes);
  void ReadRequest();
  void OnHeader();
  void OnRequest();
  void DropRequest();
  void Refuse(int status, std::string_view reason);

  void WriteNextPart();
  void WritePart(const HttpPart& part);
  void Write(std::string bytes, Step next);
  void OnWritten(size_t);
  void OnResponseWritten(size_t);

  // At the deadline, a response that waits for its next part gets a keep-alive. In any other state
  // the connection is closed. Without a limit, there is no deadline.
  void SetDeadline(std::optional<std::chrono::milliseconds> limit);
  void ArmTimer();
  void OnTimer();
  void Close(size_t = 0);

  const std::unique_ptr<ClientStream> stream_;
  const Address peer_;
  HttpContext& context_;
  State state_ = State::kReading;
  Steady::time_point deadline_ = Steady::time_point::max();
  // When the timer expires, which is no later than the deadline.
  Steady::time_point timer_ = Steady::time_point::max();

  std::array<char, 16 << 10> block_;
  std::string input_;
  bool reading_ = false;
  bool awaiting_failure_ = false;
  std::optional<HttpReader> reader_;
  HttpReader::Header header_;
  // Counts requests, so that a late eviction of one body does not hit the next request.
  uint64_t request_number_ = 0;
  BodyBudget::Id body_id_ = 0;

  std::unique_ptr<ConnectionTable::Lease> lease_;
  HttpResponse response_;
  std::string_view keep_alive_;
  std::string output_;
  HttpWriter writer_;
  bool writing_ = false;
};

}  // namespace tandem::server
