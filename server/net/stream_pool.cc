#include "server/net/stream_pool.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/write.hpp>
#include <optional>
#include <thread>

#include "access/tls.h"

namespace tandem::server {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

// One type for all completions, so that Asio's templates are compiled once.
struct Completion {
  void operator()(error_code error, size_t bytes = 1) const { done(error ? 0 : bytes); }

  ClientStream::Done done;
};

class AsioStream final : public ClientStream {
 public:
  AsioStream(tcp::socket socket, asio::ssl::context* tls)
      : socket_(std::move(socket)), timer_(socket_.get_executor()) {
    if (tls != nullptr) tls_.emplace(socket_, *tls);
  }

  void Post(std::function<void()> callback) override {
    asio::post(timer_.get_executor(), std::move(callback));
  }

  void Handshake(Done done) override {
    if (!tls_) return done(1);
    tls_->async_handshake(asio::ssl::stream_base::server, Completion{std::move(done)});
  }

  void ReadSome(std::span<char> buffer, Done done) override {
    const asio::mutable_buffer room(buffer.data(), buffer.size());
    tls_ ? tls_->async_read_some(room, Completion{std::move(done)})
         : socket_.async_read_some(room, Completion{std::move(done)});
  }

  void WriteAll(std::string_view bytes, Done done) override {
    const asio::const_buffer all(bytes.data(), bytes.size());
    tls_ ? asio::async_write(*tls_, all, Completion{std::move(done)})
         : asio::async_write(socket_, all, Completion{std::move(done)});
  }

  void AwaitFailure(Done done) override {
    socket_.async_wait(tcp::socket::wait_error, Completion{std::move(done)});
  }

  void SetTimer(std::chrono::steady_clock::time_point time,
                std::function<void()> expired) override {
    timer_.expires_at(time);
    timer_.async_wait([expired = std::move(expired)](error_code error) {
      if (!error) expired();
    });
  }

  // TLS's close_notify is not sent, since HTTP/1.1 marks where each response ends.
  void ShutDownSend() override {
    error_code ignored;
    socket_.shutdown(tcp::socket::shutdown_send, ignored);
  }

  void Close() override {
    error_code ignored;
    socket_.close(ignored);
  }

 private:
  tcp::socket socket_;
  asio::steady_timer timer_;
  std::optional<asio::ssl::stream<tcp::socket&>> tls_;
};

class AsioPool final : public StreamPool {
 public:
  AsioPool(const access::Credentials& credentials, int threads) {
    if (credentials.serves_tls()) {
      SSL_CTX_up_ref(credentials.tls->server_context());
      tls_.emplace(credentials.tls->server_context());
    }
    if (threads == 0) threads = std::clamp<int>(std::thread::hardware_concurrency() / 2, 2, 8);
    for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { Run(); });
  }

  ~AsioPool() override { context_.stop(); }

  std::unique_ptr<ClientStream> Adopt(int descriptor, bool ipv6) override {
    tcp::socket socket(asio::make_strand(context_));
    error_code error;
    socket.assign(ipv6 ? tcp::v6() : tcp::v4(), descriptor, error);
    if (!error) return std::make_unique<AsioStream>(std::move(socket), tls_ ? &*tls_ : nullptr);
    close(descriptor);
    return nullptr;
  }

 private:
  void Run() {
    while (!context_.stopped()) {
      try {
        context_.run();
      } catch (const std::exception& error) {
        spdlog::error("an HTTP connection failed: {}", error.what());
      }
    }
  }

  std::optional<asio::ssl::context> tls_;
  asio::io_context context_;
  asio::executor_work_guard<asio::io_context::executor_type> work_{context_.get_executor()};
  std::vector<std::jthread> threads_;
};

}  // namespace

std::unique_ptr<StreamPool> StreamPool::Start(const access::Credentials& credentials, int threads) {
  return std::make_unique<AsioPool>(credentials, threads);
}

}  // namespace tandem::server
