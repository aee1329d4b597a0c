#include "server/json/fields.h"

#include <cmath>
#include <nlohmann/json.hpp>

namespace tandem::server {
namespace {

const Json& AbsentValue() {
  static const Json absent;
  return absent;
}

}  // namespace

absl::Status CheckCount(std::string_view field, size_t count, size_t max) {
  if (count <= max) return absl::OkStatus();
  return InvalidArgument("{} has {} entries; the most is {}", field, count, max);
}

Field::Field(const Json* value, std::string name, absl::Status& status)
    : value_(value == nullptr ? &AbsentValue() : value), name_(std::move(name)), status_(&status) {}

bool Field::present() const { return !value_->is_null(); }

Field Field::operator[](std::string_view key) const {
  if (present() && !value_->is_object()) Expect("an object");
  const auto found = value_->find(key);
  return Member(key, found == value_->end() ? AbsentValue() : *found);
}

Field Field::Member(std::string_view key, const Json& value) const {
  return {&value, fmt::format("{}{}{}", name_, name_.empty() ? "" : ".", Shorten(key, 100)),
          *status_};
}

size_t Field::Size(size_t max) const {
  if (!value_->is_array()) {
    if (present()) Expect("a list");
    return 0;
  }
  Record(CheckCount(name_, value_->size(), max));
  return value_->size() <= max ? value_->size() : 0;
}

Field Field::At(size_t index) const {
  return {&value_->at(index), fmt::format("{}[{}]", name_, index), *status_};
}

std::optional<bool> Field::Bool() const {
  if (value_->is_boolean()) return value_->get<bool>();
  if (present()) Expect("true or false");
  return std::nullopt;
}

std::optional<int> Field::Int(int min, int max) const {
  const double number = value_->is_number() ? value_->get<double>() : NAN;
  if (number >= min && number <= max && number == std::floor(number)) {
    return static_cast<int>(number);
  }
  if (present()) Expect(fmt::format("a whole number from {} to {}", min, max));
  return std::nullopt;
}

std::optional<float> Field::Number(double min, double max) const {
  const double number = value_->is_number() ? value_->get<double>() : NAN;
  if (number >= min && number <= max) return static_cast<float>(number);
  if (present()) Expect(fmt::format("a number from {} to {}", min, max));
  return std::nullopt;
}

std::optional<std::string_view> Field::String() const {
  if (value_->is_string()) return value_->get_ref<const std::string&>();
  if (present()) Expect("a string");
  return std::nullopt;
}

void Field::Refuse(std::string_view complaint) const {
  if (ok()) *status_ = InvalidArgument("{} {}", name_, complaint);
}

void Field::Expect(std::string_view what) const {
  Refuse(present() ? fmt::format("must be {}, not {}", what, Describe(*value_))
                   : fmt::format("is missing: it must be {}", what));
}

}  // namespace tandem::server
