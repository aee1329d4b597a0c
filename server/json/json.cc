#include "server/json/json.h"

#include <absl/container/flat_hash_map.h>

#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "server/text/utf8.h"

namespace tandem::server {
namespace {

constexpr size_t kMaxParseErrorBytes = 400;

// A SAX handler that builds the document in linear time, within the limits on depth and values.
// The library's own builder searches an ordered object for each new key, and copies all members
// each time the object grows.
class JsonBuilder final : public nlohmann::json_sax<Json> {
 public:
  JsonBuilder(std::string_view subject, size_t& values) : subject_(subject), values_(values) {}

  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_unsigned(uint64_t value) override { return Add(value); }
  bool number_float(double value, const std::string&) override { return Add(value); }
  bool string(std::string& value) override { return Add(std::move(value)); }
  bool binary(Json::binary_t&) override { return false; }
  bool start_object(size_t) override { return Open(); }
  bool start_array(size_t) override { return Open(); }

  bool key(std::string& name) override {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_array() override { return Add(Close().values); }

  bool end_object() override {
    Level level = Close();
    Json::object_t members;
    members.reserve(level.keys.size());
    absl::flat_hash_map<std::string_view, Json*> seen;
    for (size_t i = 0; i < level.keys.size(); ++i) {
      Json*& slot = seen[level.keys[i]];
      if (slot == nullptr) slot = &members.emplace_back(level.keys[i], nullptr).second;
      *slot = std::move(level.values[i]);
    }
    return Add(std::move(members));
  }

  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    // The library's message quotes what it last read, which may be most of the body, or not UTF-8.
    error_ = InvalidArgument("{} is not valid JSON: {}", subject_,
                             Shorten(error.what(), kMaxParseErrorBytes));
    return false;
  }

  absl::StatusOr<Json> Result() && {
    RETURN_IF_ERROR(error_);
    Json& root = open_.front().values.front();
    if (root.is_object()) return std::move(root);
    return InvalidArgument("{} must be a JSON object, not {}", subject_, Describe(root));
  }

 private:
  struct Level {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool Add(Json value) {
    open_.back().values.push_back(std::move(value));
    if (++values_ <= kMaxJsonValues) return true;
    error_ = InvalidArgument("{} has more than {} JSON values", subject_, kMaxJsonValues);
    return false;
  }

  bool Open() {
    open_.emplace_back();
    if (open_.size() - 1 <= kMaxJsonDepth) return true;
    error_ = InvalidArgument("{} is nested more than {} levels deep", subject_, kMaxJsonDepth);
    return false;
  }

  Level Close() {
    Level level = std::move(open_.back());
    open_.pop_back();
    return level;
  }

  std::string_view subject_;
  // The first level holds the root.
  std::vector<Level> open_ = std::vector<Level>(1);
  size_t& values_;
  absl::Status error_;
};

}  // namespace

absl::StatusOr<Json> ParseObject(std::string_view text, std::string_view subject) {
  size_t values = 0;
  return ParseObject(text, subject, values);
}

absl::StatusOr<Json> ParseObject(std::string_view text, std::string_view subject, size_t& values) {
  // The parser would take a zero byte for the end of the text.
  if (const size_t at = text.find('\0'); at != std::string_view::npos) {
    return InvalidArgument("{} is not valid JSON in UTF-8: byte {} is zero", subject, at + 1);
  }
  JsonBuilder builder(subject, values);
  Json::sax_parse(text, &builder);
  return std::move(builder).Result();
}

std::string Dump(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string Shorten(std::string_view text, size_t bytes) {
  const bool whole = text.size() <= bytes;
  std::string shortened;
  text::AppendRepaired(text.substr(0, bytes), whole, shortened);
  return whole ? shortened : shortened + "...";
}

std::string Quote(std::string_view text) { return Dump(Shorten(text, 100)); }

std::string Describe(const Json& value) {
  if (value.is_object()) return "an object";
  if (value.is_array()) return value.empty() ? "an empty list" : "a list";
  return value.is_string() ? Quote(value.get_ref<const std::string&>()) : Dump(value);
}

}  // namespace tandem::server
