// Lets the Python tests call the text layer. Each line of stdin is a JSON request, and is answered
// by a line with {"result": ...} or {"error": "..."}.
#include <iostream>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "server/text/chat_template.h"
#include "server/text/text_stream.h"
#include "server/text/tokenizer.h"

namespace tandem::text {
namespace {

using Json = nlohmann::ordered_json;

Json Describe(const Tokenizer& tokenizer) {
  const std::optional<Token> eos = tokenizer.Eos();
  return {{"size", tokenizer.Size()},
          {"eos", eos ? Json(*eos) : Json()},
          {"max_token_bytes", tokenizer.MaxTokenBytes()}};
}

// One piece for each token, and then the flushed one.
Json Stream(const Tokenizer& tokenizer, const Json& request) {
  TextStream stream(tokenizer, request.at("stops"), request.at("skip_special"));
  Json pieces;
  std::vector<int> offsets;
  for (const Token id : request.at("ids")) {
    offsets.push_back(stream.OffsetOf(id));
    pieces.push_back(stream.Push(id));
  }
  pieces.push_back(stream.Flush());
  return {{"pieces", pieces}, {"offsets", offsets}, {"stopped", stream.Stopped()}};
}

// Encodes and decodes a long run, and gives its bytes. JSON would take longer than the work.
absl::StatusOr<Json> RoundTrip(const Tokenizer& tokenizer, const Json& request) {
  const std::string unit = request.at("text");
  std::string text;
  for (int times = request.at("times"); times > 0; --times) text += unit;
  text += request.value("end", "");
  ASSIGN_OR_RETURN(const auto ids,
                   tokenizer.Encode(text, false, {request.value("max_tokens", SIZE_MAX)}));
  return Json(tokenizer.Decode(ids).size());
}

// `runs` is a list of [text, whether a client wrote it].
MarkedText FromRuns(const Json& runs) {
  MarkedText text;
  for (const Json& run : runs) {
    text.Append(run.at(0).get<std::string>(),
                run.at(1) == true ? Origin::kClient : Origin::kTemplate);
  }
  return text;
}

class Probe {
 public:
  absl::StatusOr<Json> Answer(const Json& request) {
    const std::string call = request.at("call");
    if (call == "load_template") {
      template_ = ChatTemplate::Load(request.value("folder", ""), request.value("file", ""));
      RETURN_IF_ERROR(template_.status());
      return Json();
    }
    if (call == "render") {
      RETURN_IF_ERROR(template_.status());
      return template_->Render(request.at("variables"));
    }
    if (call == "load_tokenizer") tokenizer_ = Tokenizer::Load(request.value("folder", ""));
    RETURN_IF_ERROR(tokenizer_.status());
    if (call == "encode") {
      const std::vector<char> extra = request.value("extra_bytes", std::vector<char>());
      const std::string text = request.value("text", "") + std::string(extra.begin(), extra.end());
      return tokenizer_->Encode(text, request.value("add_special", false));
    }
    if (call == "encode_runs") return tokenizer_->Encode(FromRuns(request.at("runs")), false);
    if (call == "encode_chat") {
      RETURN_IF_ERROR(template_.status());
      ASSIGN_OR_RETURN(const std::string prompt,
                       template_->ForPrompt(*tokenizer_, {}).Render(request.at("variables")));
      return tokenizer_->Encode(MarkedText::Parse(prompt, Origin::kTemplate), false);
    }
    if (call == "offsets") {
      const std::string text = request.at("text");
      const bool add_special = request.value("add_special", false);
      ASSIGN_OR_RETURN(const auto ids, tokenizer_->Encode(text, add_special));
      return Json(tokenizer_->Offsets(text, add_special, ids));
    }
    if (call == "decode") {
      const std::vector<Token> ids = request.at("ids");
      return Json(tokenizer_->Decode(ids, request.value("skip_special", false)));
    }
    if (call == "round_trip") return RoundTrip(*tokenizer_, request);
    if (call == "find") return Json(tokenizer_->Find(request.value("text", "")).value_or(-1));
    return call == "stream" ? Stream(*tokenizer_, request) : Describe(*tokenizer_);
  }

 private:
  absl::StatusOr<Tokenizer> tokenizer_;
  absl::StatusOr<ChatTemplate> template_;
};

}  // namespace
}  // namespace tandem::text

// NOLINTNEXTLINE(bugprone-exception-escape): a string that is not UTF-8 must fail the test.
int main() {
  using tandem::text::Json;
  std::ios::sync_with_stdio(false);
  tandem::text::Probe probe;
  for (std::string line; std::getline(std::cin, line);) {
    const absl::StatusOr<Json> answer = probe.Answer(Json::parse(line));
    const Json reply =
        answer.ok() ? Json{{"result", *answer}} : Json{{"error", tandem::Message(answer.status())}};
    std::cout << reply.dump() << '\n' << std::flush;
  }
}
