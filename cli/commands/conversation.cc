#include "cli/commands/conversation.h"

#include <grpcpp/client_context.h>

#include <iostream>
#include <utility>

#include "cli/system/output.h"
#include "server/text/utf8.h"
#include "tandem/v1/chat.grpc.pb.h"
#include "tools/common/router_client.h"

namespace tandem::cli {
namespace {

v1::ChatCompletionRequest RequestWith(const ChatOptions& options) {
  v1::ChatCompletionRequest request;
  if (options.max_tokens) request.set_max_tokens(*options.max_tokens);
  if (options.temperature) request.set_temperature(*options.temperature);
  if (options.seed) request.set_seed(*options.seed);
  return request;
}

}  // namespace

absl::StatusOr<Conversation> Conversation::Open(const tools::ClientOptions& client,
                                                const ChatOptions& options) {
  ASSIGN_OR_RETURN(std::shared_ptr<grpc::Channel> channel, tools::ConnectToRouter(client));
  Conversation conversation(client.router, options, std::move(channel));
  if (options.system) conversation.turns_.push_back({"system", *options.system});
  return conversation;
}

absl::Status Conversation::Ask(const std::string& question, const std::stop_token& cancel) {
  turns_.push_back({"user", question});
  absl::StatusOr<std::string> answer = StreamAnswer(cancel);
  if (!answer.ok()) {
    turns_.pop_back();
    return answer.status();
  }
  turns_.push_back({"assistant", *std::move(answer)});
  return absl::OkStatus();
}

absl::StatusOr<std::string> Conversation::StreamAnswer(const std::stop_token& cancel) const {
  v1::ChatCompletionRequest request = RequestWith(options_);
  for (const Turn& turn : turns_) {
    if (const size_t valid = text::ValidUtf8Bytes(turn.content); valid < turn.content.size()) {
      return InvalidArgument("the {} message is not UTF-8 at byte {}", turn.role, valid);
    }
    v1::ChatMessage* message = request.add_messages();
    message->set_role(turn.role);
    message->set_content(turn.content);
  }

  grpc::ClientContext context;
  const std::stop_callback on_cancel(cancel, [&context] { context.TryCancel(); });
  const auto stream = v1::ChatService::Stub(channel_).StreamChatCompletion(&context, request);
  std::string answer;
  bool reasoning = false;
  absl::Status status;
  for (v1::ChatCompletionChunk chunk; status.ok() && stream->Read(&chunk);) {
    if (chunk.choices().empty()) continue;
    const v1::ChatMessage& delta = chunk.choices(0).delta();
    // Reasoning goes to stderr, so that a pipe gets only the answer.
    reasoning = reasoning || !delta.reasoning_content().empty();
    std::cerr << delta.reasoning_content();
    const bool over = !delta.content().empty() || chunk.choices(0).has_finish_reason();
    if (over && std::exchange(reasoning, false)) std::cerr << '\n';
    answer += delta.content();
    status = Print(delta.content());
  }
  if (!status.ok()) context.TryCancel();
  status.Update(tools::CallStatus(stream->Finish(), server_));
  if (status.ok() || !answer.empty()) status.Update(Print("\n"));
  if (!status.ok()) return status;
  return answer;
}

}  // namespace tandem::cli
