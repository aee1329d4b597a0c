#include "tools/loadgen/url.h"

#include <absl/strings/strip.h>
#include <curl/curl.h>

#include <memory>

namespace tandem::loadgen {
namespace {

// Returns "" if the URL lacks that part.
std::string UrlPart(CURLU* url, CURLUPart which) {
  char* part = nullptr;
  curl_url_get(url, which, &part, 0);
  const std::unique_ptr<char, decltype(&curl_free)> owner(part, curl_free);
  return part == nullptr ? "" : part;
}

}  // namespace

absl::StatusOr<Url> Url::Parse(std::string_view text) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parts(curl_url(), curl_url_cleanup);
  const CURLUcode parsed = curl_url_set(parts.get(), CURLUPART_URL, std::string(text).c_str(), 0);
  const std::string scheme = UrlPart(parts.get(), CURLUPART_SCHEME);
  if (parsed != CURLUE_OK || (scheme != "http" && scheme != "https")) {
    return InvalidArgument("not a URL such as http://127.0.0.1:8000 or https://HOST/v1");
  }
  if (!UrlPart(parts.get(), CURLUPART_USER).empty() ||
      !UrlPart(parts.get(), CURLUPART_PASSWORD).empty()) {
    return InvalidArgument("a user or password is not supported; give a key with --api-key");
  }
  const auto after = [&](const char* mark, CURLUPart which) {
    const std::string part = UrlPart(parts.get(), which);
    return part.empty() ? part : mark + part;
  };
  Url url{.origin = scheme + after("://", CURLUPART_HOST) + after(":", CURLUPART_PORT),
          .query = after("?", CURLUPART_QUERY)};
  const std::string path = UrlPart(parts.get(), CURLUPART_PATH);
  absl::string_view base = absl::StripSuffix(path, "/");
  if (base.empty()) base = "/v1";
  url.chat = absl::ConsumeSuffix(&base, "/chat/completions") ||
             !absl::ConsumeSuffix(&base, "/completions");
  url.base = std::string(base);
  return url;
}

}  // namespace tandem::loadgen
