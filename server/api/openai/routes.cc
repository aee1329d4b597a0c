#include "server/api/openai/routes.h"

#include <ctime>
#include <nlohmann/json.hpp>
#include <utility>

#include "server/api/http_json.h"
#include "server/api/openai/requests.h"
#include "server/api/openai/responses.h"
#include "server/api/openai/tokenizer_routes.h"

namespace tandem::server {
namespace {

constexpr std::string_view kModelPrefix = "/v1/models/";

std::string PercentDecode(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto hex = [&](size_t at) {
      return at < text.size() && std::isxdigit(static_cast<unsigned char>(text[at])) != 0;
    };
    const bool escape = text[i] == '%' && hex(i + 1) && hex(i + 2);
    decoded +=
        escape ? static_cast<char>(std::stoi(std::string(text.substr(i + 1, 2)), {}, 16)) : text[i];
    i += escape ? 2 : 0;
  }
  return decoded;
}

HttpRoutes::Handler CompletionHandler(Service& service, bool chat) {
  return [&service, chat](HttpRequest http, std::function<void()> wake) -> HttpResponse {
    const size_t bytes = http.body.size();
    std::unique_ptr<Call> call = service.Generate(
        chat ? "chatcmpl" : "cmpl", bytes,
        [&service, chat, body = std::move(http.body)](GenerateRequest& request) {
          return ReadCompletionRequest(body, chat, service.model().vocab_size, request);
        },
        {.cache_owner = http.cache_owner,
         .host = http.host,
         .wake = std::move(wake),
         .abort = [hang_up = std::move(http.hang_up)](const absl::Status&) { hang_up(); }});
    return [writer = std::make_shared<CompletionWriter>(std::move(call), chat, service.model())] {
      return writer->Next();
    };
  };
}

Json ModelCard(const Service& service, std::time_t created) {
  return {{"id", service.model().name},
          {"object", "model"},
          {"created", created},
          {"owned_by", "tandem"},
          {"max_model_len", service.cluster().Context()}};
}

}  // namespace

void AddOpenAiRoutes(Service& service, HttpRoutes& routes) {
  const std::time_t started = std::time(nullptr);
  const auto list_models = [&service, started](const HttpRequest&, const std::function<void()>&) {
    return Immediate(
        JsonResponse({{"object", "list"}, {"data", Json::array({ModelCard(service, started)})}}));
  };
  const auto get_model = [&service, started](const HttpRequest& request,
                                             const std::function<void()>&) {
    const absl::Status known =
        service.model().CheckName(PercentDecode(request.path.substr(kModelPrefix.size())));
    return Immediate(known.ok() ? JsonResponse(ModelCard(service, started)) : ErrorResponse(known));
  };
  // DeepSeek's base URLs have no /v1, or have /beta in its place.
  for (const std::string base : {"/v1", "", "/beta"}) {
    routes.Add("POST", base + "/chat/completions", CompletionHandler(service, /*chat=*/true));
    routes.Add("POST", base + "/completions", CompletionHandler(service, /*chat=*/false));
    routes.Add("GET", base + "/models", list_models);
  }
  routes.Add("GET", std::string(kModelPrefix), get_model);
  AddTokenizerRoutes(service, routes);
}

}  // namespace tandem::server
