#include <mutex>
#include <optional>
#include <utility>

#include "server/api/grpc/requests.h"
#include "server/api/grpc/responses.h"
#include "server/api/grpc/services.h"
#include "server/net/grpc_server.h"
#include "tandem/v1/chat.grpc.pb.h"

namespace tandem::server {
namespace {

using grpc::ByteBuffer;
using StreamReactor = grpc::ServerWriteReactor<ByteBuffer>;

ByteBuffer Serialize(const google::protobuf::Message& message) {
  const grpc::Slice bytes(message.SerializeAsString());
  return {&bytes, 1};
}

// The reader keeps the request's bytes alive.
Service::Reader ReaderOf(const ByteBuffer& buffer, bool chat, bool stream) {
  return [buffer, chat, stream](GenerateRequest& request) {
    grpc::Slice slice;
    if (!buffer.DumpToSingleSlice(&slice).ok()) return InvalidArgument("the request is missing");
    const std::span<const uint8_t> bytes(slice.begin(), slice.size());
    request.stream = stream;
    return chat ? ReadChatProto(bytes, request) : ReadCompletionProto(bytes, request);
  };
}

// Ties a Call to a gRPC reactor. It owns itself until gRPC is done with it; a late wake may hold it
// a little longer.
template <typename Reactor>
class ChatCall : public Reactor {
 public:
  static void Begin(const std::shared_ptr<ChatCall>& self, Service& service,
                    grpc::CallbackServerContext& context, bool chat, const ByteBuffer& request) {
    constexpr bool kStream = std::is_same_v<Reactor, StreamReactor>;
    const std::lock_guard lock(self->mutex_);
    self->self_ = self;
    self->call_ = service.Generate(chat ? "chatcmpl" : "cmpl", request.Length(),
                                   ReaderOf(request, chat, kStream), [weak = std::weak_ptr(self)] {
                                     if (const auto alive = weak.lock()) alive->Resume([] {});
                                   });
    context.AddInitialMetadata("x-request-id", self->call_->id());
  }

 protected:
  // Sends the events that are ready. It runs under the lock, and never again once it has called
  // End.
  virtual void Advance(Call& call) = 0;

  template <typename Change>
  void Resume(Change change) {
    const std::lock_guard lock(mutex_);
    change();
    if (!ended_) Advance(*call_);
  }

  void End(const absl::Status& status) {
    ended_ = true;
    this->Finish(ToGrpc(status));
  }

  bool cancelled() const { return cancelled_; }

 private:
  void OnCancel() override {
    Resume([this] { cancelled_ = true; });
  }

  void OnDone() override {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<ChatCall> self = std::move(self_);
    const std::unique_ptr<Call> call = std::move(call_);
    // The lock must be free before the call is destroyed, since that may wake this reactor.
    lock.unlock();
  }

  std::mutex mutex_;
  std::shared_ptr<ChatCall> self_;
  std::unique_ptr<Call> call_;
  bool cancelled_ = false;
  bool ended_ = false;
};

template <typename Response>
class UnaryChat final : public ChatCall<grpc::ServerUnaryReactor> {
 public:
  UnaryChat(const ServedModel& model, ByteBuffer& output) : model_(model), output_(output) {}

 private:
  void Advance(Call& call) override {
    if (cancelled()) return End(absl::CancelledError());
    std::optional<Event> event = call.Next();
    if (!event) return;
    if (const auto* error = std::get_if<ResponseError>(&*event)) return End(error->status);
    auto response = NewResponse<Response>(call, model_);
    for (; std::holds_alternative<ChoiceDelta>(event.value()); event = call.Next()) {
      AddChoice(std::get<ChoiceDelta>(*event), model_, response);
    }
    FillUsage(std::get<ResponseEnd>(*event).usage, *response.mutable_usage());
    output_ = Serialize(response);
    End(absl::OkStatus());
  }

  const ServedModel& model_;
  ByteBuffer& output_;
};

template <typename Chunk>
class StreamedChat final : public ChatCall<StreamReactor> {
 public:
  explicit StreamedChat(const ServedModel& model) : model_(model) {}

 private:
  void Advance(Call& call) override {
    if (writing_) return;
    if (cancelled() || write_failed_) return End(absl::CancelledError());
    if (sent_usage_) return End(absl::OkStatus());
    const std::optional<Event> event = call.Next();
    if (!event) return;
    if (const auto* error = std::get_if<ResponseError>(&*event)) return End(error->status);
    const auto* end = std::get_if<ResponseEnd>(&*event);
    if (end != nullptr && !call.options().include_usage) return End(absl::OkStatus());
    auto chunk = NewResponse<Chunk>(call, model_);
    if (end != nullptr) {
      FillUsage(end->usage, *chunk.mutable_usage());
      sent_usage_ = true;
    } else {
      AddChoice(std::get<ChoiceDelta>(*event), model_, chunk);
    }
    Send(chunk);
  }

  void Send(const Chunk& chunk) {
    writing_ = true;
    chunk_ = Serialize(chunk);
    StartWrite(&chunk_);
  }

  void OnWriteDone(bool ok) override {
    Resume([&] {
      writing_ = false;
      write_failed_ = !ok;
    });
  }

  const ServedModel& model_;
  ByteBuffer chunk_;
  bool writing_ = false;
  bool write_failed_ = false;
  bool sent_usage_ = false;
};

// The methods take raw bytes. Otherwise gRPC would parse a request on its own threads, and with no
// limit but the request's size.
using Generated = v1::ChatService;
using RawChatService = Generated::WithRawCallbackMethod_CreateChatCompletion<
    Generated::WithRawCallbackMethod_StreamChatCompletion<
        Generated::WithRawCallbackMethod_CreateCompletion<
            Generated::WithRawCallbackMethod_StreamCompletion<Generated::Service>>>>;

class ChatService final : public RawChatService {
 public:
  using Context = grpc::CallbackServerContext;

  explicit ChatService(server::Service& service) : service_(service) {}

  grpc::ServerUnaryReactor* CreateChatCompletion(Context* context, const ByteBuffer* request,
                                                 ByteBuffer* response) override {
    return Begin<UnaryChat<v1::ChatCompletion>>(*context, /*chat=*/true, *request, *response);
  }

  StreamReactor* StreamChatCompletion(Context* context, const ByteBuffer* request) override {
    return Begin<StreamedChat<v1::ChatCompletionChunk>>(*context, /*chat=*/true, *request);
  }

  grpc::ServerUnaryReactor* CreateCompletion(Context* context, const ByteBuffer* request,
                                             ByteBuffer* response) override {
    return Begin<UnaryChat<v1::Completion>>(*context, /*chat=*/false, *request, *response);
  }

  StreamReactor* StreamCompletion(Context* context, const ByteBuffer* request) override {
    return Begin<StreamedChat<v1::Completion>>(*context, /*chat=*/false, *request);
  }

 private:
  template <typename Chat, typename... Output>
  Chat* Begin(Context& context, bool chat, const ByteBuffer& request, Output&... response) {
    const auto reactor = std::make_shared<Chat>(service_.model(), response...);
    Chat::Begin(reactor, service_, context, chat, request);
    return reactor.get();
  }

  server::Service& service_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeChatService(Service& service) {
  return std::make_unique<ChatService>(service);
}

}  // namespace tandem::server
