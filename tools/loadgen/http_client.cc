#include <nlohmann/json.hpp>
#include <unordered_map>

#include "tools/loadgen/client.h"
#include "tools/loadgen/curl_multi.h"
#include "tools/loadgen/http_call.h"

namespace tandem::loadgen {
namespace {

class HttpClient final : public Client {
 public:
  HttpClient(Url url, HttpOptions options, std::unique_ptr<CurlMulti> multi,
             Interrupted interrupted)
      : Client(std::move(interrupted)),
        url_(std::move(url)),
        options_(std::move(options)),
        multi_(std::move(multi)) {}

  absl::StatusOr<std::string> Model() override {
    return Get<std::string>(url_.base + "/models", [](const nlohmann::json& reply) {
      return reply.at("data").at(0).at("id").get<std::string>();
    });
  }

  absl::StatusOr<int> Devices() override {
    return Get<int>("/status", [](const nlohmann::json& reply) {
      return int{reply.at("devices").get<uint16_t>()};
    });
  }

  void Poll(double seconds) override {
    multi_->Poll(seconds, [this](CURL* transfer, CURLcode result) {
      const auto ended = streams_.extract(transfer);
      End(*ended.mapped().outcome, ended.mapped().call->Finish(result));
    });
  }

  void CancelAll() override { streams_.clear(); }

 private:
  struct Stream {
    std::unique_ptr<HttpCall> call;
    Outcome* outcome;
  };

  void Begin(std::string body, Outcome& outcome) override {
    auto call =
        std::make_unique<HttpCall>(url_.Shown() + url_.query, options_, std::move(body), outcome);
    CURL* transfer = call->transfer();
    streams_.emplace(transfer, Stream{std::move(call), &outcome});
    multi_->Add(transfer);
  }

  // Sends a GET request and passes the JSON response to `read`, which throws if it has the wrong
  // shape.
  template <typename T, typename Reader>
  absl::StatusOr<T> Get(const std::string& path, Reader read) {
    const std::string shown = url_.origin + path;
    HttpCall call(shown + url_.query, options_);
    multi_->Add(call.transfer());
    std::optional<CURLcode> result;
    while (!result) {
      if (interrupted()) return InterruptedEarly();
      multi_->Poll(0.1, [&](CURL*, CURLcode code) { result = code; });
    }
    if (const std::optional<Failure> failure = call.Finish(*result)) {
      // After a 4xx status, the server works but lacks this route or does not allow it.
      const bool answered = failure->cause.starts_with("HTTP 4") && failure->cause != "HTTP 401";
      const ErrorMaker& error = answered ? NotFound : Unavailable;
      return error("GET {}: {}: {}", shown, failure->cause, OneLine(failure->message));
    }
    try {
      return read(nlohmann::json::parse(call.reply()));
    } catch (const nlohmann::json::exception&) {
      return NotFound("GET {}: unexpected reply: {}", shown, OneLine(call.reply()));
    }
  }

  Url url_;
  HttpOptions options_;
  std::unique_ptr<CurlMulti> multi_;
  std::unordered_map<CURL*, Stream> streams_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Client>> OpenHttpClient(const Options& options,
                                                       const access::Options& access,
                                                       Interrupted interrupted) {
  // Load the TLS files once here, because libcurl would not say what is wrong with one.
  RETURN_IF_ERROR(access::Credentials::Load(access).status());
  HttpOptions http{.api_key = access.api_keys.empty() ? "" : access.api_keys.front(),
                   .ca_file = access.tls_ca.empty() ? access.tls_cluster_ca : access.tls_ca,
                   .cert_file = access.tls_cert,
                   .key_file = access.tls_key,
                   .timeout = options.timeout};
  ASSIGN_OR_RETURN(std::unique_ptr<CurlMulti> multi, CurlMulti::Open());
  return std::make_unique<HttpClient>(*options.url, std::move(http), std::move(multi),
                                      std::move(interrupted));
}

}  // namespace tandem::loadgen
