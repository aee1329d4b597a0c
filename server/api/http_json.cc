#include "server/api/http_json.h"

#include <nlohmann/json.hpp>

#include "server/lifecycle/context_error.h"

namespace tandem::server {
namespace {

int HttpStatusOf(const absl::Status& error) {
  switch (error.code()) {
    case absl::StatusCode::kInvalidArgument:
      return 400;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kResourceExhausted:
      return 429;
    case absl::StatusCode::kUnavailable:
      return 503;
    default:
      return 500;
  }
}

Json CodedErrorJson(int status, std::string_view message, const char* code) {
  const char* type = status >= 500   ? "server_error"
                     : status == 429 ? "rate_limit_error"
                                     : "invalid_request_error";
  Json error = {{"message", message}, {"type", type}, {"param", nullptr}, {"code", nullptr}};
  if (code != nullptr) error["code"] = code;
  return {{"error", std::move(error)}};
}

HttpPart JsonResponseWithStatus(int status, const Json& body) {
  HttpPart part = JsonResponse(body);
  part.status = status;
  if (status == 429) part.headers.emplace_back("Retry-After", "1");
  return part;
}

}  // namespace

HttpPart JsonResponse(const Json& body) {
  return {.headers = {{"Content-Type", "application/json"}}, .body = Dump(body)};
}

Json ErrorJson(const absl::Status& error) {
  const char* code = IsContextLengthExceeded(error) ? kContextLengthExceeded
                     : absl::IsNotFound(error)      ? "model_not_found"
                                                    : nullptr;
  return CodedErrorJson(HttpStatusOf(error), Message(error), code);
}

HttpPart ErrorResponse(int status, std::string_view message) {
  return JsonResponseWithStatus(status, CodedErrorJson(status, message, nullptr));
}

HttpPart ErrorResponse(const absl::Status& error) {
  return JsonResponseWithStatus(HttpStatusOf(error), ErrorJson(error));
}

}  // namespace tandem::server
