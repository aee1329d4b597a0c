#include "bench/stand_in/peers.h"
#include "tandem/v1/chat.pb.h"

namespace tandem::bench {
namespace {

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace

void Client::Ask(int prompt, int answer, Measurements& seen) {
  v1::ChatCompletionRequest request;
  v1::ChatMessage& message = *request.add_messages();
  message.set_role("user");
  message.set_content(script_.tokenizer().Decode(script_.Passage(seed_, prompt)));
  request.set_max_tokens(answer);
  request.set_seed(seed_);
  seen_ = &seen;
  expected_ = script_.Passage(seed_, answer);
  text_.clear();
  tokens_ = token_bytes_ = chunks_ = 0;
  finished_ = false;
  asked_ = Clock::now();
  Call("/tandem.v1.ChatService/StreamChatCompletion");
  Send(request, /*last=*/true);
  Flush();
}

void Client::OnMessage(std::string_view bytes) {
  static v1::ChatCompletionChunk chunk;
  TANDEM_CHECK(chunk.ParseFromArray(bytes.data(), bytes.size()) && chunk.choices_size() == 1);
  if (chunks_++ == 0) {
    ++seen_->begun;
    seen_->first_tokens.push_back(SecondsSince(asked_));
  } else {
    seen_->delays.push_back(SecondsSince(script_.sent_at(seed_).at(tokens_)));
  }
  text_ += chunk.choices(0).delta().content();
  finished_ = chunk.choices(0).finish_reason() == "length";
  for (; tokens_ < expected_.size(); ++tokens_) {
    const size_t end = token_bytes_ + script_.tokenizer().Bytes(expected_[tokens_]).size();
    if (end > text_.size()) break;
    token_bytes_ = end;
  }
}

void Client::OnEnd() {
  TANDEM_CHECK(finished_ && text_ == script_.tokenizer().Decode(expected_));
  ++std::exchange(seen_, nullptr)->ended;
}

}  // namespace tandem::bench
