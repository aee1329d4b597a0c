#include "server/api/openai/tokenizer_routes.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "server/api/http_json.h"
#include "server/api/openai/requests.h"
#include "server/api/validation.h"
#include "server/json/json_writer.h"

namespace tandem::server {
namespace {

// Tokens can be long, so a small list of ids could otherwise ask for gigabytes of text.
constexpr size_t kMaxDetokenizedBytes = kMaxBodyBytes;

struct TokenizerReply {
  JsonWriter json;
  // The memory that `json` holds.
  size_t bytes = 0;
};

using TokenizerWork = absl::StatusOr<TokenizerReply> (*)(std::string_view body, const Service&,
                                                         const std::stop_token&);

absl::StatusOr<TokenizerReply> Tokenize(std::string_view body, const Service& service,
                                        const std::stop_token& stop) {
  const auto read = [&](GenerateRequest& request) {
    return ReadTokenizeRequest(body, service.model().vocab_size, request);
  };
  ASSIGN_OR_RETURN(std::vector<std::vector<Token>> prompts, service.Tokenize(read, stop));
  if (prompts.size() > 1) {
    return InvalidArgument("prompt holds several prompts; /tokenize takes one");
  }
  const size_t count = prompts.front().size();
  TokenizerReply reply{.bytes = count * sizeof(Token)};
  reply.json.Raw(R"({"count":)").Integer(static_cast<int64_t>(count));
  reply.json.Raw(R"(,"max_model_len":)").Integer(service.cluster().Context());
  reply.json.Raw(R"(,"tokens":)");
  reply.json.List(count, [tokens = std::move(prompts.front())](size_t index, std::string& out) {
    AppendJsonInteger(tokens[index], out);
    out += ',';
  });
  reply.json.Raw("}");
  return reply;
}

absl::StatusOr<TokenizerReply> Detokenize(std::string_view body, const Service& service,
                                          const std::stop_token& stop) {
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
  TokenizerReply reply;
  for (const Token token : tokens) reply.bytes += model.tokenizer.Bytes(token).size();
  if (reply.bytes > kMaxDetokenizedBytes) {
    return InvalidArgument("the tokens hold over {} MiB of text", kMaxDetokenizedBytes >> 20);
  }
  if (stop.stop_requested()) return absl::CancelledError();
  reply.json.Raw(R"({"prompt":)").String(model.tokenizer.Decode(tokens)).Raw("}");
  return reply;
}

// Passes from the job that computes it to the connection, which reads it only once it is `ready`.
struct TokenizerResult {
  std::optional<HttpPart> NextPart() {
    if (!ready) return std::nullopt;
    if (!status.ok()) return ErrorResponse(status);
    HttpPart part{.headers = {{"Content-Type", "application/json"}}};
    reply.json.MoveTo(part.body, kJsonPieceBytes);
    part.last = reply.json.empty();
    return part;
  }

  std::unique_ptr<ReplyBudget::Share> share;
  TokenizerReply reply;
  absl::Status status;
  std::atomic<bool> ready = false;
};

// Runs `work` on the service's threads, since the server's own must not block.
HttpRoutes::Handler TokenizerHandler(Service& service, TokenizerWork work) {
  return [&service, work](HttpRequest http, std::function<void()> wake) -> HttpResponse {
    const auto result = std::make_shared<TokenizerResult>();
    result->share =
        service.NewShare([hang_up = std::move(http.hang_up)](const absl::Status&) { hang_up(); });
    FairPool::Job job{.client = Requester{http.cache_owner, http.host}.name(),
                      .bytes = http.body.size()};
    job.work = [&service, work, body = std::move(http.body), result](const std::stop_token& stop) {
      ASSIGN_OR_RETURN(result->reply, work(body, service, stop));
      result->share->Resize(result->reply.bytes);
      return absl::OkStatus();
    };
    job.done = [result, wake = std::move(wake)](const absl::Status& status) {
      result->status = status;
      result->ready = true;
      wake();
    };
    absl::StatusOr<FairPool::Ticket> ticket = service.Post(std::move(job));
    if (!ticket.ok()) return Immediate(ErrorResponse(ticket.status()));
    // The response is destroyed when its client leaves, and the ticket then cancels the job.
    return [result, ticket = *std::move(ticket)] { return result->NextPart(); };
  };
}

}  // namespace

void AddTokenizerRoutes(Service& service, HttpRoutes& routes) {
  routes.Add("POST", "/tokenize", TokenizerHandler(service, Tokenize));
  routes.Add("POST", "/detokenize", TokenizerHandler(service, Detokenize));
}

}  // namespace tandem::server
