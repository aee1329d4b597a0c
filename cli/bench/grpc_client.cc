#include <google/protobuf/util/json_util.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>

#include <unordered_map>

#include "cli/bench/client.h"
#include "cli/client/channel.h"
#include "cli/flags/settings.h"
#include "tandem/v1/admin.grpc.pb.h"
#include "tandem/v1/chat.grpc.pb.h"

namespace tandem::cli::bench {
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
  // The two libraries number their codes alike.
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
  GrpcClient(const Settings& settings, const std::shared_ptr<grpc::Channel>& channel,
             Interrupted interrupted)
      : Client(std::move(interrupted)),
        server_(settings.server),
        timeout_(settings.bench.timeout),
        connect_timeout_(settings.timeouts.connect),
        access_(settings.access),
        stub_(channel) {}

  ~GrpcClient() override {
    Abandon();
    queue_.Shutdown();
  }

  // From an answer, since the admin service may be closed to clients.
  absl::StatusOr<std::string> Model() override {
    ASSIGN_OR_RETURN(const Outcome outcome,
                     Ask(R"({"messages":[{"role":"user","content":"Hi"}],"max_tokens":1})"));
    RETURN_IF_ERROR(TrialStatus(outcome));
    return model_;
  }

  absl::StatusOr<int> Devices() override {
    ASSIGN_OR_RETURN(const std::shared_ptr<grpc::Channel> admin,
                     ConnectAsAdmin(server_, access_, connect_timeout_));
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + connect_timeout_);
    v1::GetStatusResponse status;
    RETURN_IF_ERROR(
        CallStatus(v1::AdminService::Stub(admin).GetStatus(&context, {}, &status), server_));
    int ranks = 0;
    for (const v1::WorkerStatus& worker : status.workers()) ranks += worker.ranks();
    return ranks;
  }

  void Poll(double seconds) override {
    void* tag = nullptr;
    bool ok = false;
    if (queue_.AsyncNext(&tag, &ok, SecondsFromNow(seconds)) == grpc::CompletionQueue::GOT_EVENT) {
      Advance(*static_cast<Stream*>(tag), ok);
    }
  }

  void Abandon() override {
    for (const auto& [tag, stream] : streams_) {
      stream->outcome = nullptr;
      stream->context.TryCancel();
    }
    // A stream must outlive its pending operation.
    while (!streams_.empty()) Poll(1);
  }

 private:
  // It always has one operation pending, with itself as the tag.
  struct Stream {
    enum class Step { kStart, kRead, kFinish };

    Step step = Step::kStart;
    // Null once abandoned.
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

  Address server_;
  double timeout_;
  std::chrono::milliseconds connect_timeout_;
  std::string model_;
  access::Options access_;
  v1::ChatService::Stub stub_;
  grpc::CompletionQueue queue_;
  std::unordered_map<Stream*, std::unique_ptr<Stream>> streams_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Client>> OpenGrpcClient(const Settings& settings,
                                                       Interrupted interrupted) {
  ASSIGN_OR_RETURN(const std::shared_ptr<grpc::Channel> channel,
                   Connect(settings.server, settings.access, settings.timeouts.connect));
  return std::make_unique<GrpcClient>(settings, channel, std::move(interrupted));
}

}  // namespace tandem::cli::bench
