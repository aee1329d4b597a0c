#include "engine/config/config_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "engine/checkpoint/quote.h"

namespace tandem::engine {

ConfigReader::ConfigReader(const nlohmann::json& object)
    : object_(&object), state_(std::make_shared<State>()) {}

const nlohmann::json& ConfigReader::Peek(const char* key) const {
  static const nlohmann::json kNull;
  const auto found = object_->find(key);
  return found == object_->end() ? kNull : *found;
}

const nlohmann::json& ConfigReader::Read(const char* key) const {
  const nlohmann::json& value = Peek(key);
  state_->read.insert(&value);
  return value;
}

bool ConfigReader::Has(const char* key) const { return !Peek(key).is_null(); }

bool ConfigReader::IsNull(const char* key) const { return object_->contains(key) && !Has(key); }

bool ConfigReader::empty() const { return object_->empty(); }

absl::Status ConfigReader::Error(const char* key, std::string_view reason) const {
  return InvalidArgument("{}{} is {}, but {}", prefix_, key,
                         Has(key) ? Quote(Peek(key)) : "not set", reason);
}

void ConfigReader::Require(bool condition, const char* key, std::string_view reason) const {
  if (condition) return;
  state_->first_invalid.Update(Error(key, reason));
  state_->first_error.Update(state_->first_invalid);
}

void ConfigReader::Support(bool condition, const char* key, std::string_view reason) const {
  if (!condition) state_->first_error.Update(Error(key, reason));
}

void ConfigReader::SupportOnly(const char* key, std::string_view value) const {
  const nlohmann::json& given = Read(key);
  Support(given.is_null() || given == nlohmann::json::parse(value), key,
          fmt::format("tandem supports only {}", value));
}

double ConfigReader::Bounded(const char* key, double fallback, double min, double max,
                             bool whole) const {
  const nlohmann::json& given = Read(key);
  const double value = given.is_number() ? given.get<double>() : fallback;
  const bool valid = (given.is_number() || given.is_null()) && value >= min && value <= max &&
                     (!whole || value == std::floor(value));
  Require(
      valid, key,
      fmt::format("it must be a {}number from {:.9g} to {:.9g}", whole ? "whole " : "", min, max));
  return valid ? value : min;
}

int ConfigReader::Int(const char* key, int fallback, int min, int max) const {
  return static_cast<int>(Bounded(key, fallback, min, max, /*whole=*/true));
}

double ConfigReader::Number(const char* key, double fallback, double min, double max) const {
  return Bounded(key, fallback, min, max, /*whole=*/false);
}

bool ConfigReader::Bool(const char* key, bool fallback) const {
  const nlohmann::json& given = Read(key);
  Require(given.is_null() || given.is_boolean(), key, "it must be true or false");
  return given.is_boolean() ? given.get<bool>() : fallback;
}

std::string_view ConfigReader::String(const char* key) const {
  const nlohmann::json& given = Read(key);
  return given.is_string() ? given.get<std::string_view>() : "";
}

std::string ConfigReader::Choice(const char* key, std::string_view fallback,
                                 const std::vector<std::string_view>& choices) const {
  const nlohmann::json& given = Read(key);
  const std::string value(given.is_string() ? given.get<std::string_view>() : fallback);
  const bool known =
      (given.is_string() || given.is_null()) && std::ranges::count(choices, value) > 0;
  Support(known, key, fmt::format("tandem supports only {}", fmt::join(choices, ", ")));
  return known ? value : std::string(choices.front());
}

std::vector<std::string> ConfigReader::List(const char* key) const {
  const nlohmann::json& given = Read(key);
  Require(given.is_null() || given.is_array(), key, "it must be a list");
  std::vector<std::string> elements;
  for (const nlohmann::json& element : given) elements.push_back(Quote(element));
  return elements;
}

std::set<int> ConfigReader::IntSet(const char* key, int min, int max) const {
  const nlohmann::json& given = Read(key);
  bool valid = given.is_null() || given.is_array();
  std::set<int> elements;
  for (const nlohmann::json& element : given) {
    const double value = element.is_number() ? element.get<double>() : NAN;
    valid = valid && value >= min && value <= max && value == std::floor(value);
    if (valid) elements.insert(static_cast<int>(value));
  }
  Require(valid, key, fmt::format("it must be a list of whole numbers from {} to {}", min, max));
  return elements;
}

ConfigReader ConfigReader::Section(const char* key) const {
  Require(!Has(key) || Peek(key).is_object(), key, "it must be an object");
  ConfigReader section = *this;
  section.object_ = &Read(key);
  section.prefix_ += fmt::format("{}.", key);
  return section;
}

void ConfigReader::Ignore(std::initializer_list<const char*> keys) const {
  for (const char* key : keys) Read(key);
}

void ConfigReader::RefuseUnread(bool (*is_inert)(std::string_view key)) const {
  if (!object_->is_object()) return;
  for (const auto& [key, value] : object_->items()) {
    if (value.empty() || state_->read.contains(&value)) continue;
    if (is_inert != nullptr && is_inert(key)) continue;
    state_->first_error.Update(InvalidArgument(
        "{} is {}, but tandem does not implement that setting for this model_type; if it does not "
        "change the model's arithmetic, remove it from the file",
        Quote(prefix_ + key), Quote(value)));
    return;
  }
}

}  // namespace tandem::engine
