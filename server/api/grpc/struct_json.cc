#include "server/api/grpc/struct_json.h"

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

namespace tandem::server {
namespace {

Json JsonOfNumber(double number) {
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number > 0 ? "Infinity" : "-Infinity";
  if (number == std::floor(number) && std::abs(number) < 1e15) return static_cast<int64_t>(number);
  return number;
}

Json JsonOfValue(const google::protobuf::Value& value) {
  if (value.has_number_value()) return JsonOfNumber(value.number_value());
  if (value.has_string_value()) return value.string_value();
  if (value.has_bool_value()) return value.bool_value();
  if (value.has_struct_value()) return JsonOfStruct(value.struct_value());
  if (!value.has_list_value()) return nullptr;
  Json list = Json::array();
  for (const auto& item : value.list_value().values()) list.push_back(JsonOfValue(item));
  return list;
}

}  // namespace

Json JsonOfStruct(const google::protobuf::Struct& object) {
  std::map<std::string_view, const google::protobuf::Value*> sorted;
  for (const auto& [key, value] : object.fields()) sorted[key] = &value;
  // Appending to the members directly avoids a linear search for each key.
  Json::object_t members;
  members.reserve(sorted.size());
  for (const auto& [key, value] : sorted) members.emplace_back(key, JsonOfValue(*value));
  return members;
}

}  // namespace tandem::server
