#include "server/api/openai/routes.h"

#include <ctime>
#include <nlohmann/json.hpp>
#include <utility>

#include "server/api/http_json.h"
#include "server/api/openai/requests.h"
#include "server/api/openai/responses.h"
#include "server/api/validation.h"

namespace tandem::server {
namespace {

constexpr std::string_view kModelPrefix = "/v1/models/";
// Tokens can be long, so a small list of ids could otherwise ask for gigabytes of text.
constexpr size_t kMaxDetokenizedBytes = kMaxBodyBytes;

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

absl::StatusOr<Json> Tokenize(std::string_view body, const Service& service) {
  ASSIGN_OR_RETURN(const std::vector<std::vector<Token>> prompts,
                   service.Tokenize([&](GenerateRequest& request) {
                     return ReadTokenizeRequest(body, service.model().vocab_size, request);
                   }));
  if (prompts.size() > 1) {
    return InvalidArgument("prompt holds several prompts; /tokenize takes one");
  }
  const std::vector<Token>& tokens = prompts.front();
  return Json{
      {"count", tokens.size()}, {"max_model_len", service.cluster().Context()}, {"tokens", tokens}};
}

absl::StatusOr<Json> Detokenize(std::string_view body, const Service& service) {
  const ServedModel& model = service.model();
  ASSIGN_OR_RETURN(const Json document, ParseObject(body));
  absl::Status status;
  const Field request(document, status);
  RETURN_IF_ERROR(model.CheckName(request["model"].String().value_or("")));
  const Field list = request["tokens"];
  if (!list.json().is_array()) list.Expect("a list of token ids");
  const std::vector<Token> tokens = ReadTokenIds(list, model.vocab_size);
  RETURN_IF_ERROR(status);
  RETURN_IF_ERROR(CheckTokenIds(list.name(), tokens, model.vocab_size));
  size_t bytes = 0;
  for (const Token token : tokens) bytes += model.tokenizer.Bytes(token).size();
  if (bytes > kMaxDetokenizedBytes) {
    return InvalidArgument("the tokens hold over {} MiB of text", kMaxDetokenizedBytes >> 20);
  }
  return Json{{"prompt", model.tokenizer.Decode(tokens)}};
}

// Runs `compute` on the service's threads, since the server's own must not block.
HttpRoutes::Handler BlockingHandler(Service& service,
                                    absl::StatusOr<Json> (*compute)(std::string_view body,
                                                                    const Service&)) {
  struct Result {
    HttpPart part;
    std::atomic<bool> ready = false;
  };
  return [&service, compute](HttpRequest request, std::function<void()> wake) -> HttpResponse {
    const auto result = std::make_shared<Result>();
    const size_t bytes = request.body.size();
    service.Post(
        bytes,
        [&service, compute, body = std::move(request.body), result] {
          ASSIGN_OR_RETURN(const Json response, compute(body, service));
          result->part = JsonResponse(response);
          return absl::OkStatus();
        },
        [result, wake = std::move(wake)](const absl::Status& status) {
          if (!status.ok()) result->part = ErrorResponse(status);
          result->ready = true;
          wake();
        });
    return
        [result] { return result->ready ? std::optional(std::move(result->part)) : std::nullopt; };
  };
}

HttpRoutes::Handler CompletionHandler(Service& service, bool chat) {
  return [&service, chat](HttpRequest http, std::function<void()> wake) -> HttpResponse {
    const size_t bytes = http.body.size();
    std::unique_ptr<Call> call = service.Generate(
        chat ? "chatcmpl" : "cmpl", bytes,
        [&service, chat, body = std::move(http.body)](GenerateRequest& request) {
          return ReadCompletionRequest(body, chat, service.model().vocab_size, request);
        },
        std::move(wake));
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
  routes.Add("POST", "/tokenize", BlockingHandler(service, Tokenize));
  routes.Add("POST", "/detokenize", BlockingHandler(service, Detokenize));
}

}  // namespace tandem::server
