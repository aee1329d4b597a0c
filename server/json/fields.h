#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/json/json.h"

namespace tandem::server {

// A place in a JSON document, read with its type and bounds. Absent and null both read as nothing.
// A wrong value also reads as nothing, and leaves an error that names it in `status` unless one is
// there already; so a reader runs to its end and looks at the status once.
class Field {
 public:
  // Both must outlive this and the fields taken from it.
  Field(const Json& document, absl::Status& status) : value_(&document), status_(&status) {}

  bool present() const;
  bool ok() const { return status_->ok(); }
  const Json& json() const { return *value_; }

  // A member of an object.
  Field operator[](std::string_view key) const;
  // `value` is the member `key` of this object.
  Field Member(std::string_view key, const Json& value) const;
  // The length of a list, and one of its elements.
  size_t Size(size_t most = SIZE_MAX) const;
  Field At(size_t index) const;

  std::optional<bool> Bool() const;
  std::optional<int> Int(int least, int most) const;
  std::optional<float> Number(double least, double most) const;
  std::optional<std::string_view> String() const;

  // Records "<name> <complaint>".
  void Refuse(std::string_view complaint) const;
  // Records "<name> must be <what>, not <value>", or that it is missing.
  void Expect(std::string_view what) const;

 private:
  Field(const Json& value, std::string name, absl::Status* status)
      : value_(&value), name_(std::move(name)), status_(status) {}

  const Json* value_;
  std::string name_;
  absl::Status* status_;
};

}  // namespace tandem::server
