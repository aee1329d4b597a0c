#include "tools/common/trace.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>

namespace tandem::tools {
namespace {

absl::StatusOr<std::vector<TraceRequest>> TraceOf(std::string_view document) {
  const std::string path = fmt::format("{}tandem-{}.jsonl", testing::TempDir(), getpid());
  std::ofstream(path, std::ios::binary) << document;
  absl::StatusOr<std::vector<TraceRequest>> trace = ReadTrace(path);
  std::filesystem::remove(path);
  return trace;
}

TEST(Trace, MeansTheSameHoweverItWasSaved) {
  const std::string a =
      R"({"timestamp":500,"input_length":513,"output_length":7,"hash_ids":[4,9.0]})";
  const std::string b =
      R"({"hash_ids": [], "timestamp": 2e3, "input_length": 3.0, "output_length": 0, "x": 1})";
  for (const std::string& document :
       {fmt::format("{}\n{}\n", a, b), fmt::format("{}\n{}", b, a),
        fmt::format("\xEF\xBB\xBF\r\n{}\r\n \r\n\t{} \r\n\r\n", a, b)}) {
    using testing::ElementsAre, testing::FieldsAre;
    EXPECT_THAT(TraceOf(document).value(), ElementsAre(FieldsAre(0, 513, 7, ElementsAre(4, 9)),
                                                       FieldsAre(1.5, 3, 0, ElementsAre())));
  }
}

TEST(Trace, AnErrorNamesItsLine) {
  const std::pair<const char*, const char*> cases[] = {
      {" \n", ".jsonl holds no requests"},
      {"\n{\"timestamp\": 0, \"inp", ".jsonl:2: not a JSON object (it ends too soon)"},
      {R"({"timestamp":NaN})", "column 14 is unexpected: 'NaN}'"},
      {"\xFD\x37zXZ", R"(column 1 is unexpected: '\xfd)"},
      {R"({"timestamp":1e999})", "a number is too large"},
      {"[{}]", "it is of type array"},
      {R"({"timestamp":0,"input_length":1,"output_length":1,"hash_ids":[1e17]})", "of integers"},
      {R"({"input_length":1,"output_length":1,"hash_ids":[]})", ":1: timestamp is missing"},
      {R"({"timestamp":"0"})", "timestamp must be a number, not of type string"},
      {R"({"timestamp":0,"input_length":0})", "input_length must be a whole number from 1"},
      {R"({"timestamp":0,"input_length":1,"output_length":1.5})", "output_length must be a whole"},
      {R"({"timestamp":0,"input_length":1,"output_length":1})", "hash_ids is missing"},
      {R"({"timestamp":0,"input_length":1,"output_length":1,"hash_ids":["a"]})", "of integers"},
      {R"({"timestamp":0,"input_length":32,"output_length":1,"hash_ids":[1,2]})",
       "32 tokens need 1 hash_ids"},
  };
  for (const auto& [document, message] : cases) {
    EXPECT_THAT(std::string(Message(TraceOf(document).status())), testing::HasSubstr(message));
  }
}

}  // namespace
}  // namespace tandem::tools
