#include <mutex>
#include <optional>
#include <utility>

#include "access/rules.h"
#include "server/api/grpc/requests.h"
#include "server/api/grpc/responses.h"
#include "server/api/grpc/services.h"
#include "server/net/grpc_call_tracker.h"
#include "server/net/grpc_server.h"
#include "tandem/v1/chat.grpc.pb.h"

namespace tandem::server {
namespace {

using grpc::ByteBuffer;
using StreamReactor = grpc::ServerWriteReactor<ByteBuffer>;

// An unstreamed response is serialized in turns of about this size.
constexpr size_t kSerializingTurnBytes = size_t{64} << 10;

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

Requester RequesterOf(const grpc::CallbackServerContext& context,
                      const access::Credentials& credentials) {
  std::string_view authorization;
  const auto& metadata = context.client_metadata();
  if (const auto found = metadata.find("authorization"); found != metadata.end()) {
    authorization = {found->second.data(), found->second.size()};
  }
  return {.cache_owner = access::CacheOwner(credentials, authorization),
          .host = PeerAddress(context).value_or(Address()).host};
}

// Ties a Call to a gRPC reactor. It owns itself until gRPC is done with it; a late wake may hold it
// a little longer.
template <typename Reactor>
class ChatCall : public Reactor, public std::enable_shared_from_this<ChatCall<Reactor>> {
 public:
  explicit ChatCall(Service& service) : service_(service) {}

  void Begin(grpc::CallbackServerContext& context, Requester requester, bool chat,
             const ByteBuffer& request) {
    constexpr bool kStream = std::is_same_v<Reactor, StreamReactor>;
    requester.wake = Waker();
    requester.abort = [weak = this->weak_from_this()](const absl::Status& reason) {
      if (const auto alive = weak.lock()) alive->Abort(reason);
    };
    Resume([&] {
      self_ = this->shared_from_this();
      context_ = &context;
      call_ = service_.Generate(chat ? "chatcmpl" : "cmpl", request.Length(),
                                ReaderOf(request, chat, kStream), std::move(requester));
      context.AddInitialMetadata("x-request-id", call_->id());
    });
  }

 protected:
  // Sends the events that are ready. It runs under the lock, once the call is admitted, and never
  // again once it has called End.
  virtual void Advance(Call& call) = 0;

  template <typename Change>
  void Resume(Change change) {
    const std::lock_guard lock(mutex_);
    change();
    if (ended_) return;
    if (!admitted_) {
      const std::optional<absl::Status> admission =
          cancelled_ ? absl::CancelledError() : call_->Admission();
      if (!admission) return;
      if (!admission->ok()) return End(*admission);
      admitted_ = true;
    }
    Advance(*call_);
  }

  std::function<void()> Waker() {
    return [weak = this->weak_from_this()] {
      if (const auto alive = weak.lock()) alive->Resume([] {});
    };
  }

  void End(const absl::Status& status) {
    ended_ = true;
    this->Finish(ToGrpc(status));
  }

  bool cancelled() const { return cancelled_; }
  Service& service() const { return service_; }

 private:
  // Only an unstreamed response is aborted, so no write is pending before End.
  void Abort(const absl::Status& reason) {
    const std::lock_guard lock(mutex_);
    if (!ended_) return End(reason);
    if (context_ != nullptr) context_->TryCancel();
  }

  void OnCancel() override {
    Resume([this] { cancelled_ = true; });
  }

  void OnDone() override {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<ChatCall> self = std::move(self_);
    const std::unique_ptr<Call> call = std::move(call_);
    context_ = nullptr;
    // The lock must be free before the call is destroyed, since that may wake this reactor.
    lock.unlock();
  }

  Service& service_;
  std::mutex mutex_;
  std::shared_ptr<ChatCall> self_;
  grpc::CallbackServerContext* context_ = nullptr;
  std::unique_ptr<Call> call_;
  bool admitted_ = false;
  bool cancelled_ = false;
  bool ended_ = false;
};

template <typename Response>
class UnaryChat final : public ChatCall<grpc::ServerUnaryReactor> {
 public:
  UnaryChat(Service& service, ByteBuffer& output) : ChatCall(service), output_(output) {}

 private:
  // The first turn runs on the thread that read the last token from a worker. That thread carries
  // other clients' tokens too, so the further turns of a large response run elsewhere.
  void Advance(Call& call) override {
    if (cancelled()) return End(absl::CancelledError());
    for (size_t turn = 0; turn < kSerializingTurnBytes;) {
      const std::optional<size_t> bytes = SerializePiece(call);
      if (!bytes) return;
      call.CountReaderBytes(*bytes);
      turn += *bytes;
    }
    service().PostWrite(Waker());
  }

  // Returns the piece's size, or nothing if the response is not ready or has ended.
  std::optional<size_t> SerializePiece(Call& call) {
    if (serializer_ && serializer_->in_choice()) return serializer_->ContinueChoice();
    std::optional<Event> event = call.Next();
    if (!event) return std::nullopt;
    if (auto* delta = std::get_if<ChoiceDelta>(&*event)) {
      if (!serializer_) serializer_.emplace(call, service().model());
      return serializer_->BeginChoice(std::move(*delta));
    }
    if (const auto* end = std::get_if<ResponseEnd>(&*event)) {
      ByteBuffer whole = serializer_->Finish(end->usage);
      output_.Swap(&whole);
      End(absl::OkStatus());
    } else {
      End(std::get<ResponseError>(*event).status);
    }
    return std::nullopt;
  }

  ByteBuffer& output_;
  std::optional<ResponseSerializer<Response>> serializer_;
};

template <typename Chunk>
class StreamedChat final : public ChatCall<StreamReactor> {
 public:
  using ChatCall::ChatCall;

 private:
  void Advance(Call& call) override {
    if (!std::exchange(sent_metadata_, true)) StartSendInitialMetadata();
    if (writing_) return;
    if (cancelled() || write_failed_) return End(absl::CancelledError());
    if (sent_usage_) return End(absl::OkStatus());
    std::optional<Event> event = call.Next();
    if (!event) return;
    if (const auto* error = std::get_if<ResponseError>(&*event)) return End(error->status);
    const auto* end = std::get_if<ResponseEnd>(&*event);
    if (end != nullptr && !call.options().include_usage) return End(absl::OkStatus());
    if (!serializer_) serializer_.emplace(call, service().model());
    sent_usage_ = end != nullptr;
    ByteBuffer chunk = sent_usage_
                           ? serializer_->Serialize(end->usage)
                           : serializer_->Serialize(std::get<ChoiceDelta>(*std::move(event)));
    chunk_.Swap(&chunk);
    writing_ = true;
    StartWrite(&chunk_);
  }

  void OnWriteDone(bool ok) override {
    Resume([&] {
      writing_ = false;
      write_failed_ = !ok;
    });
  }

  std::optional<ChunkSerializer<Chunk>> serializer_;
  ByteBuffer chunk_;
  bool sent_metadata_ = false;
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

  ChatService(server::Service& service, access::Credentials credentials)
      : service_(service), credentials_(std::move(credentials)) {}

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
    const auto reactor = std::make_shared<Chat>(service_, response...);
    reactor->Begin(context, RequesterOf(context, credentials_), chat, request);
    return reactor.get();
  }

  server::Service& service_;
  const access::Credentials credentials_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeChatService(Service& service,
                                               const access::Credentials& credentials) {
  return std::make_unique<ChatService>(service, credentials);
}

}  // namespace tandem::server
