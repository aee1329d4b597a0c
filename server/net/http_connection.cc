#include "server/net/http_connection.h"

#include <utility>

#include "access/rules.h"

namespace tandem::server {
namespace {

constexpr std::chrono::seconds kLingerTimeout{10};

}  // namespace

void HttpConnection::Start() {
  stream_->Post([self = shared_from_this()] {
    self->SetDeadline(self->context_.options.client_timeout);
    self->stream_->Handshake(self->Then(&HttpConnection::BeginRequest));
  });
}

ClientStream::Done HttpConnection::Then(Step step) {
  return [self = shared_from_this(), step](size_t bytes) {
    if (self->state_ != State::kClosed) bytes == 0 ? self->Close() : ((*self).*step)(bytes);
  };
}

std::function<void()> HttpConnection::Later(std::function<void(HttpConnection&)> step) {
  return [weak = weak_from_this(), step = std::move(step)] {
    std::shared_ptr<HttpConnection> self = weak.lock();
    if (!self) return;
    // The reference moves, so that the caller's thread is never the one to destroy the connection.
    ClientStream& stream = *self->stream_;
    stream.Post([self = std::move(self), step] { step(*self); });
  };
}

void HttpConnection::BeginRequest(size_t) {
  state_ = State::kReading;
  reader_.emplace(context_.options.max_body_bytes);
  header_ = {};
  writer_ = {};
  keep_alive_ = {};
  ++request_number_;
  SetDeadline(context_.options.client_timeout);
  ReadRequest();
  KeepReading();
}

// A client that hangs up must be noticed in any state, also while nothing is written to it.
void HttpConnection::KeepReading() {
  if (reading_ || state_ == State::kClosed) return;
  if (input_.size() <= kMaxHeaderBytes) {
    reading_ = true;
    stream_->ReadSome(block_, Then(&HttpConnection::OnRead));
  } else if (!std::exchange(awaiting_failure_, true)) {
    stream_->AwaitFailure(Then(&HttpConnection::Close));
  }
}

void HttpConnection::OnRead(size_t bytes) {
  reading_ = false;
  if (state_ == State::kReading || (state_ == State::kResponding && header_.keep_alive)) {
    input_.append(block_.data(), bytes);
  }
  ReadRequest();
  KeepReading();
}

void HttpConnection::ReadRequest() {
  // A "100 Continue" must have been written before the response begins.
  while (state_ == State::kReading && !writing_) {
    const bool had_header = reader_->has_header();
    const HttpReader::Error error = reader_->Read(input_);
    if (error.status != 0) return Refuse(error.status, error.reason);
    if (!reader_->has_header()) return;
    if (!had_header) {
      OnHeader();
    } else if (reader_->done()) {
      OnRequest();
    } else {
      return context_.bodies.Resize(body_id_, reader_->body().size());
    }
  }
}

void HttpConnection::OnHeader() {
  header_ = reader_->header();
  const absl::Status authorized = access::AuthorizeHttp(
      context_.options.credentials, {header_.request.path, header_.request.authorization});
  if (!authorized.ok()) return Refuse(401, Message(authorized));
  if (reader_->done()) return;
  SetDeadline(context_.options.client_timeout);
  body_id_ = context_.bodies.Begin(Later([number = request_number_](HttpConnection& self) {
    if (self.request_number_ != number || self.state_ != State::kReading) return;
    if (self.writing_) return self.Close();
    self.Refuse(429, "too many bodies are arriving at once, and this one has taken longest");
  }));
  if (header_.expects_continue) Write(HttpWriter::Continue(), &HttpConnection::OnWritten);
}

void HttpConnection::OnRequest() {
  HttpRequest& request = header_.request;
  request.body = std::move(reader_->body());
  request.cache_owner = access::CacheOwner(context_.options.credentials, request.authorization);
  request.host = peer_.host;
  request.hang_up = Later([number = request_number_](HttpConnection& self) {
    if (self.request_number_ == number && self.state_ == State::kResponding) self.Close();
  });
  DropRequest();
  state_ = State::kResponding;
  SetDeadline(std::nullopt);
  lease_ = context_.connections.Hold(peer_, ConnectionTable::Use::kRequest);
  response_ = context_.routes.Handle(std::move(request), Later(&HttpConnection::WriteNextPart));
  WriteNextPart();
}

void HttpConnection::DropRequest() {
  reader_.reset();
  context_.bodies.End(body_id_);
}

void HttpConnection::Refuse(int status, std::string_view reason) {
  DropRequest();
  input_.clear();
  state_ = State::kResponding;
  header_.keep_alive = false;
  HttpPart part = context_.routes.Error(status, reason);
  if (status == 401) part.headers.emplace_back("WWW-Authenticate", "Bearer");
  WritePart(part);
}

void HttpConnection::WriteNextPart() {
  if (!response_ || writing_) return;
  if (const std::optional<HttpPart> part = response_()) WritePart(*part);
}

void HttpConnection::WritePart(const HttpPart& part) {
  std::string bytes = writer_.Write(header_, part);
  if (!part.keep_alive.empty()) keep_alive_ = part.keep_alive;
  if (bytes.empty()) {
    return part.last ? OnResponseWritten(0) : Later(&HttpConnection::WriteNextPart)();
  }
  Write(std::move(bytes),
        part.last ? &HttpConnection::OnResponseWritten : &HttpConnection::OnWritten);
}

void HttpConnection::Write(std::string bytes, Step next) {
  writing_ = true;
  if (lease_) lease_->SetWriting(true);
  output_ = std::move(bytes);
  SetDeadline(context_.options.client_timeout);
  stream_->WriteAll(output_, Then(next));
}

void HttpConnection::OnWritten(size_t) {
  writing_ = false;
  if (state_ == State::kResponding) {
    lease_->SetWriting(false);
    SetDeadline(keep_alive_.empty() ? std::nullopt : std::optional(context_.options.keep_alive));
    return WriteNextPart();
  }
  ReadRequest();
  KeepReading();
}

void HttpConnection::OnResponseWritten(size_t) {
  writing_ = false;
  response_ = nullptr;
  lease_.reset();
  std::string().swap(output_);
  if (header_.keep_alive) return BeginRequest();
  // Closing with unread input resets the connection, and a client that is still sending would then
  // never see the response.
  state_ = State::kLingering;
  input_.clear();
  stream_->ShutDownSend();
  SetDeadline(kLingerTimeout);
  KeepReading();
}

void HttpConnection::SetDeadline(std::optional<std::chrono::milliseconds> limit) {
  deadline_ = limit ? Steady::now() + *limit : Steady::time_point::max();
  ArmTimer();
}

// Each write moves the deadline. A timer that expires too early is cheaper than one that moves too.
void HttpConnection::ArmTimer() {
  if (deadline_ >= timer_) return;
  timer_ = deadline_;
  stream_->SetTimer(timer_, [weak = weak_from_this()] {
    if (const std::shared_ptr<HttpConnection> self = weak.lock()) self->OnTimer();
  });
}

void HttpConnection::OnTimer() {
  timer_ = Steady::time_point::max();
  if (deadline_ > Steady::now()) return ArmTimer();
  if (state_ != State::kResponding || writing_) return Close();
  WritePart({.body = std::string(keep_alive_), .last = false});
}

void HttpConnection::Close(size_t) {
  state_ = State::kClosed;
  stream_->Close();
  response_ = nullptr;
}

}  // namespace tandem::server
