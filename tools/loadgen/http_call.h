#pragma once

#include <curl/curl.h>

#include <array>
#include <memory>
#include <string>

#include "tools/loadgen/sse_parser.h"

namespace tandem::loadgen {

struct HttpOptions {
  std::string api_key;
  // If this is empty, the system's certificate authorities are used.
  std::string ca_file;
  // The client certificate for mutual TLS, if any.
  std::string cert_file;
  std::string key_file;
  // The limit for the whole request, in seconds.
  double timeout = 0;
};

// One HTTP request and its response. It owns a libcurl easy handle, which the caller runs.
class HttpCall {
 public:
  // Makes a GET request.
  HttpCall(const std::string& url, const HttpOptions& options);
  // Makes a POST request whose response streams into `outcome`.
  HttpCall(const std::string& url, const HttpOptions& options, std::string body, Outcome& outcome);
  HttpCall(const HttpCall&) = delete;
  HttpCall& operator=(const HttpCall&) = delete;

  // Takes libcurl's result for the transfer, and returns the failure, if any.
  std::optional<Failure> Finish(CURLcode result);

  CURL* transfer() const { return transfer_.get(); }
  // The response body. Of a very long body or an event stream, only the beginning is kept.
  const std::string& reply() const { return reply_; }

 private:
  static size_t Receive(char* data, size_t, size_t bytes, void* self);
  long Info(CURLINFO which) const;

  std::string body_;
  std::string reply_;
  std::optional<SseParser> events_;
  std::array<char, CURL_ERROR_SIZE> error_{};
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr,
                                                                       curl_slist_free_all};
  // Declared last, so that it is destroyed before the members that it points to.
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> transfer_{curl_easy_init(),
                                                                curl_easy_cleanup};
};

}  // namespace tandem::loadgen
