#include <google/protobuf/util/json_util.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>

#include <unordered_map>

#include "tandem/v1/chat.grpc.pb.h"
#include "tools/common/router_client.h"
#include "tools/loadgen/client.h"

namespace tandem::loadgen {
namespace {

std::chrono::system_clock::time_point SecondsFromNow(double seconds) {
  return std::chrono::system_clock::now() +
         std::chrono::microseconds(static_cast<int64_t>(seconds * 1e6));
}

std::optional<Failure> FailureOf(const grpc::Status& status) {
  if (status.ok()) return std::nullopt;
  if (status.error_code() == grpc::DEADLINE_EXCEEDED) {
    return Failure{"timeout", status.error_message()};
  }
  // gRPC and Abseil use the same numbers for their status codes.
  return Failure{
      "gRPC " + absl::StatusCodeToString(static_cast<absl::StatusCode>(status.error_code())),
      status.error_message()};
}

void ReadGrpcChunk(const v1::ChatCompletionChunk& chunk, Outcome& outcome) {
  if (!chunk.choices().empty()) {
    const v1::ChatMessage& delta = chunk.choices(0).delta();
    const bool has_text = !delta.content().empty() || !delta.reasoning_content().empty() ||
                          !delta.tool_calls().empty();
    outcome.Receive(has_text, chunk.choices(0).finish_reason());
  }
  if (!chunk.has_usage()) return;
  const v1::Usage& usage = chunk.usage();
  outcome.usage = {usage.prompt_tokens(), usage.completion_tokens(),
                   usage.prompt_tokens_details().cached_tokens()};
}

class GrpcClient final : public Client {
 public:
  GrpcClient(tools::ClientOptions server, double timeout,
             const std::shared_ptr<grpc::Channel>& channel, Interrupted interrupted)
      : Client(std::move(interrupted)),
        server_(std::move(server)),
        timeout_(timeout),
        stub_(channel) {}

  ~GrpcClient() override {
    CancelAll();
    queue_.Shutdown();
  }

  // Takes the name from a response, because clients may not be allowed to call the admin service.
  absl::StatusOr<std::string> Model() override {
    ASSIGN_OR_RETURN(
        const Outcome outcome,
        SendAndWait(R"({"messages":[{"role":"user","content":"Hi"}],"max_tokens":1})"));
    RETURN_IF_ERROR(ProbeStatus(outcome));
    return model_;
  }

  absl::StatusOr<int> Devices() override {
    ASSIGN_OR_RETURN(const v1::GetStatusResponse status, tools::GetRouterStatus(server_));
    return status.devices();
  }

  void Poll(double seconds) override {
    void* tag = nullptr;
    bool ok = false;
    if (queue_.AsyncNext(&tag, &ok, SecondsFromNow(seconds)) == grpc::CompletionQueue::GOT_EVENT) {
      Advance(*static_cast<Stream*>(tag), ok);
    }
  }

  void CancelAll() override {
    for (const auto& [tag, stream] : streams_) {
      stream->outcome = nullptr;
      stream->context.TryCancel();
    }
    // A stream must outlive its pending operation.
    while (!streams_.empty()) Poll(1);
  }

 private:
  // A stream always has exactly one operation pending, whose tag is the stream's address.
  struct Stream {
    enum class Step { kStart, kRead, kFinish };

    Step step = Step::kStart;
    // Null once the request is cancelled.
    Outcome* outcome = nullptr;
    grpc::ClientContext context;
    std::unique_ptr<grpc::ClientAsyncReader<v1::ChatCompletionChunk>> reader;
    v1::ChatCompletionChunk chunk;
    grpc::Status status;
  };

  void Begin(std::string body, Outcome& outcome) override {
    v1::ChatCompletionRequest request;
    if (const auto read = google::protobuf::util::JsonStringToMessage(body, &request); !read.ok()) {
      return End(outcome, Failure{"bad --extra-body", read.message().ToString()});
    }
    auto owner = std::make_unique<Stream>();
    Stream& stream = *owner;
    streams_.emplace(&stream, std::move(owner));
    stream.outcome = &outcome;
    stream.context.set_deadline(SecondsFromNow(timeout_));
    stream.reader = stub_.PrepareAsyncStreamChatCompletion(&stream.context, request, &queue_);
    stream.reader->StartCall(&stream);
  }

  void Advance(Stream& stream, bool ok) {
    if (stream.step == Stream::Step::kFinish) {
      if (stream.outcome != nullptr) End(*stream.outcome, FailureOf(stream.status));
      streams_.erase(&stream);
    } else if (ok) {
      if (stream.step == Stream::Step::kRead && stream.outcome != nullptr) {
        ReadGrpcChunk(stream.chunk, *stream.outcome);
        if (model_.empty()) model_ = stream.chunk.model();
      }
      stream.step = Stream::Step::kRead;
      stream.reader->Read(&stream.chunk, &stream);
    } else {
      stream.step = Stream::Step::kFinish;
      stream.reader->Finish(&stream.status, &stream);
    }
  }

  tools::ClientOptions server_;
  // The limit for one request, in seconds.
  double timeout_;
  std::string model_;
  v1::ChatService::Stub stub_;
  grpc::CompletionQueue queue_;
  std::unordered_map<Stream*, std::unique_ptr<Stream>> streams_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Client>> OpenGrpcClient(const Options& options,
                                                       const tools::ClientOptions& server,
                                                       Interrupted interrupted) {
  ASSIGN_OR_RETURN(const std::shared_ptr<grpc::Channel> channel, tools::ConnectToRouter(server));
  return std::make_unique<GrpcClient>(server, options.timeout, channel, std::move(interrupted));
}

}  // namespace tandem::loadgen
