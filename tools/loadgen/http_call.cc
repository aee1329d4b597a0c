#include "tools/loadgen/http_call.h"

#include <cmath>
#include <new>

#include "base/status.h"

namespace tandem::loadgen {
namespace {

constexpr size_t kMaxReplyBytes = size_t{16} << 20;
constexpr size_t kMaxErrorBytes = size_t{16} << 10;

const char* CauseOf(CURLcode result) {
  switch (result) {
    case CURLE_OPERATION_TIMEDOUT:
      return "timeout";
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
      return "no connection";
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return "TLS";
    case CURLE_PARTIAL_FILE:
      return "stream cut off";
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_WEIRD_SERVER_REPLY:
      return "bad reply";
    default:
      return "connection lost";
  }
}

}  // namespace

HttpCall::HttpCall(const std::string& url, const HttpOptions& options) {
  if (!transfer_) throw std::bad_alloc();
  const auto set = [&](CURLoption option, auto value) {
    curl_easy_setopt(transfer_.get(), option, value);
  };
  const auto add_header = [&](const std::string& line) {
    headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
  };
  add_header("Content-Type: application/json");
  // Otherwise libcurl would wait a round trip for "100 Continue" before it sends a long body.
  add_header("Expect:");
  if (!options.api_key.empty()) add_header("Authorization: Bearer " + options.api_key);
  set(CURLOPT_HTTPHEADER, headers_.get());
  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_USERAGENT, "tandem/" TANDEM_VERSION);
  // HTTP/1.1 uses one connection for each stream, as many clients do, and has no stream limit.
  set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  set(CURLOPT_PROXY, "");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_TIMEOUT_MS, std::lround(options.timeout * 1000));
  // libcurl caches the parsed CA file across connections only if no CA folder is set.
  set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
  if (!options.ca_file.empty()) set(CURLOPT_CAINFO, options.ca_file.c_str());
  if (!options.cert_file.empty()) {
    set(CURLOPT_SSLCERT, options.cert_file.c_str());
    set(CURLOPT_SSLKEY, options.key_file.c_str());
  }
  set(CURLOPT_ERRORBUFFER, error_.data());
  set(CURLOPT_WRITEFUNCTION, Receive);
  set(CURLOPT_WRITEDATA, this);
}

HttpCall::HttpCall(const std::string& url, const HttpOptions& options, std::string body,
                   Outcome& outcome)
    : HttpCall(url, options) {
  body_ = std::move(body);
  events_.emplace(outcome);
  curl_easy_setopt(transfer(), CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body_.size()));
  curl_easy_setopt(transfer(), CURLOPT_POSTFIELDS, body_.data());
}

size_t HttpCall::Receive(char* data, size_t, size_t bytes, void* self) {
  HttpCall& call = *static_cast<HttpCall*>(self);
  const bool streaming = call.events_ && call.Info(CURLINFO_RESPONSE_CODE) == 200;
  if (streaming && !call.events_->Read({data, bytes})) return 0;
  if (streaming && call.events_->saw_events()) return bytes;
  if (call.reply_.size() < (call.events_ ? kMaxErrorBytes : kMaxReplyBytes)) {
    call.reply_.append(data, bytes);
  }
  return bytes;
}

long HttpCall::Info(CURLINFO which) const {
  long value = 0;
  curl_easy_getinfo(transfer(), which, &value);
  return value;
}

std::optional<Failure> HttpCall::Finish(CURLcode result) {
  if (const long status = Info(CURLINFO_RESPONSE_CODE); status > 200) {
    return Failure{fmt::format("HTTP {}", status), ErrorMessage(reply_)};
  }
  if (result != CURLE_OK) {
    std::string message = error_[0] != 0 ? error_.data() : curl_easy_strerror(result);
    if (const long number = Info(CURLINFO_OS_ERRNO); number != 0) {
      message += fmt::format(" ({})", ErrnoText(static_cast<int>(number)));
    }
    return Failure{CauseOf(result), message};
  }
  if (!events_) return std::nullopt;
  events_->Close();
  if (events_->saw_events()) return std::nullopt;
  return Failure{"bad reply", "the reply is not an event stream: " + reply_};
}

}  // namespace tandem::loadgen
