#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/json/json.h"

namespace tandem::server {

// Refuses a list, which errors call `field`, if it has more than `max` entries.
absl::Status CheckCount(std::string_view field, size_t count, size_t max);

// A place in a JSON document, read with its type and bounds. Absent and null both read as nothing.
// A wrong value also reads as nothing, and leaves an error that names it in `status` unless one is
// there already; so a reader runs to its end and looks at the status once.
class Field {
 public:
  // Both must outlive this and the fields taken from it.
  Field(const Json& document, absl::Status& status) : value_(&document), status_(&status) {}
  // For a part of a request that errors call `name`. A null `value` is absent.
  Field(const Json* value, std::string name, absl::Status& status);

  const std::string& name() const { return name_; }
  // The same place, as though the client had left it out.
  Field AsAbsent() const { return {nullptr, name_, *status_}; }
  bool present() const;
  bool ok() const { return status_->ok(); }
  const Json& json() const { return *value_; }

  // A member of an object.
  Field operator[](std::string_view key) const;
  // `value` is the member `key` of this object.
  Field Member(std::string_view key, const Json& value) const;
  // The length of a list, which is refused if it is over `max`, and one of its elements.
  size_t Size(size_t max = SIZE_MAX) const;
  Field At(size_t index) const;

  std::optional<bool> Bool() const;
  std::optional<int> Int(int min, int max) const;
  std::optional<float> Number(double min, double max) const;
  std::optional<std::string_view> String() const;

  // Records an error that was found elsewhere, unless it is OK.
  void Record(const absl::Status& error) const { status_->Update(error); }
  // Records "<name> <complaint>".
  void Refuse(std::string_view complaint) const;
  // Records "<name> must be <what>, not <value>", or that it is missing.
  void Expect(std::string_view what) const;

 private:
  const Json* value_;
  std::string name_;
  absl::Status* status_;
};

}  // namespace tandem::server
