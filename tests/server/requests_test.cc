// The adapters of both protocols read one request alike, and refuse it in the same words.
#include "server/api/grpc/requests.h"

#include <gmock/gmock.h>
#include <google/protobuf/util/json_util.h>

#include "server/api/openai/requests.h"
#include "server/api/validation.h"
#include "tandem/v1/chat.pb.h"
#include "tests/server/support.h"

namespace tandem::server {
namespace {

using RequestOr = absl::StatusOr<GenerateRequest>;

RequestOr OverHttp(const std::string& json, bool chat = true) {
  GenerateRequest request;
  RETURN_IF_ERROR(ReadCompletionRequest(json, chat, kVocabSize, request));
  RETURN_IF_ERROR(Validate(request, kVocabSize));
  return request;
}

// Protobuf's own JSON parser makes the message.
RequestOr OverGrpc(const std::string& json) {
  v1::ChatCompletionRequest proto;
  TANDEM_CHECK(google::protobuf::util::JsonStringToMessage(json, &proto).ok());
  const std::string text = proto.SerializeAsString();
  GenerateRequest request;
  RETURN_IF_ERROR(ReadChatProto(std::vector<uint8_t>(text.begin(), text.end()), request));
  RETURN_IF_ERROR(Validate(request, kVocabSize));
  return request;
}

std::string ChatWith(const std::string& fields) {
  if (fields.starts_with(R"("messages")")) return "{" + fields + "}";
  return R"({"messages": [{"role": "user", "content": "Hi"}], )" + fields + "}";
}

TEST(Requests, BothProtocolsGiveTheSameError) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("temperature": 2.1)", "temperature must be a number from 0 to 2, not 2.1"},
      {R"("top_k": -2)", "top_k must be a whole number from -1 to 2147483647, not -2"},
      {R"("n": 257)", "n must be a whole number from 1 to 256, not 257"},
      {R"("max_tokens": 3, "min_tokens": 4)",
       "min_tokens must be a whole number from 0 to 3, not 4"},
      {R"("logit_bias": {"-1": 1})",
       R"(logit_bias has the key "-1", which is not a token id from 0 to 1023)"},
      {R"("logit_bias": {"5": -101})", "logit_bias.5 must be a number from -100 to 100, not -101"},
      {R"("stop_token_ids": [0, 1024])",
       "stop_token_ids[1] must be a token id from 0 to 1023, not 1024"},
      {R"("top_logprobs": 1)", "top_logprobs needs logprobs to be true"},
      {R"("thinking": {})", R"(thinking.type is missing: it must be "enabled" or "disabled")"},
      {R"("tool_choice": "required")", "tool_choice requires a call, and there are no tools"},
      {R"("tools": [{"type": "web"}])",
       R"(tools[0].type must be "function" (other tools are not supported), not "web")"},
      {R"("tools": [{"function": {"name": "f"}}, {"function": {"name": "f"}}])",
       "tools[1].function.name is the name of an earlier tool too"},
      {R"("response_format": {"type": "json_schema"})",
       "response_format.json_schema.schema is missing: it must be a JSON schema"},
      {R"("continue_final_message": true)",
       "continue_final_message needs the last message to be the assistant's, with no tool calls"},
      {R"("messages": [{"role": "user"}])",
       "messages[0].content is missing: it must be a string or a list of text parts"},
      {R"("messages": [{"role": "function", "content": ""}])",
       R"(messages[0].role "function" is not supported; use "tool")"},
      {R"("messages": [{"role": "assistant", "tool_calls": [{"id": "a"}]}])",
       "messages[0].tool_calls[0].function.name is missing: it must be a string"},
  };
  for (const auto& [fields, message] : cases) {
    EXPECT_EQ(OverHttp(ChatWith(fields)).status(), InvalidArgument("{}", message));
    EXPECT_EQ(OverGrpc(ChatWith(fields)).status(), InvalidArgument("{}", message));
  }
}

TEST(Requests, BothProtocolsGiveTheSameValues) {
  const std::string json = ChatWith(R"(
      "repetition_penalty": 0.01, "seed": -1, "max_tokens": 7,
      "chat_template_kwargs": {"a": 3, "b": [0.5, null, "x"], "c": {"d": true}},
      "tools": [{"type": "function", "function": {"name": "f", "strict": false}}])");
  for (const RequestOr& request : {OverHttp(json), OverGrpc(json)}) {
    ASSERT_EQ(request.status(), absl::OkStatus());
    EXPECT_EQ(request->sampling.repetition_penalty, 0.01);
    EXPECT_EQ(request->sampling.seed, UINT64_MAX);
    EXPECT_EQ(request->sampling.max_tokens, 7);
    EXPECT_FALSE(request->sampling.temperature);
    EXPECT_EQ(request->chat()->messages.at(0).content, "Hi");
    EXPECT_EQ(Dump(*request->chat()->template_kwargs.value),
              R"({"a":3,"b":[0.5,null,"x"],"c":{"d":true}})");
    EXPECT_EQ(Dump(*request->tools.tools.at(0).definition),
              R"({"type":"function","function":{"name":"f","strict":false}})");
  }
}

TEST(Requests, ATokenIdThatDoesNotFitIsNotTruncated) {
  EXPECT_EQ(OverHttp(R"({"prompt": [[5], [4294967301]]})", /*chat=*/false).status(),
            InvalidArgument("prompt[1][0] must be a token id from 0 to 1023, not 4294967301"));
}

TEST(Requests, AParseErrorQuotesOnlyALittleAndOnlyUtf8) {
  const std::string endless =
      OverHttp(R"({"a": ")" + std::string(100'000, 'x')).status().ToString();
  EXPECT_THAT(endless, testing::HasSubstr("missing closing quote"));
  EXPECT_LT(endless.size(), 500);
  const absl::Status latin_1 = OverHttp("{\"a\": \"\xe9\"}").status();
  EXPECT_THAT(
      std::string(Message(latin_1)),
      testing::AllOf(testing::HasSubstr("\uFFFD"), testing::Not(testing::HasSubstr("\xe9"))));
}

}  // namespace
}  // namespace tandem::server
