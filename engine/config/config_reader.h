// Typed, bounded access to the settings in config.json.
#pragma once

#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace tandem::engine {

// A setting that is absent or null has its fallback. A wrong one records an error and reads as some
// value within its bounds, so a caller runs to its end and then looks at status() once. The reader
// remembers which keys were read, so that the others can be refused.
class ConfigReader {
 public:
  // `object` must outlive the reader and its sections.
  explicit ConfigReader(const nlohmann::json& object);

  // The first error of any kind, here or in a section. With one, the model cannot be served.
  const absl::Status& status() const { return state_->first_error; }
  // The first error that makes the model's sizes wrong. Without one, it can still be planned for.
  const absl::Status& validity() const { return state_->first_invalid; }

  // These two do not count as reading the key.
  bool Has(const char* key) const;
  // For the few settings where null means something other than absence.
  bool IsNull(const char* key) const;

  // The fallback is checked too, so one that is out of bounds makes a setting required.
  int Int(const char* key, int fallback, int min, int max) const;
  double Number(const char* key, double fallback, double min, double max) const;
  bool Bool(const char* key, bool fallback) const;
  // Empty if the value is no string.
  std::string_view String(const char* key) const;
  // One of `choices`. Any other string is recorded as unsupported.
  std::string Choice(const char* key, std::string_view fallback,
                     const std::vector<std::string_view>& choices) const;
  // The elements of a list, as JSON text.
  std::vector<std::string> List(const char* key) const;
  // The elements of a list of whole numbers.
  std::set<int> IntSet(const char* key, int min, int max) const;
  // A nested object. An absent one is empty.
  ConfigReader Section(const char* key) const;
  bool empty() const;

  // Unless `condition` holds, these record "<key> is <value>, but <reason>". Require is for a value
  // that describes no model, and Support for a model that tandem does not implement.
  void Require(bool condition, const char* key, std::string_view reason) const;
  void Support(bool condition, const char* key, std::string_view reason) const;
  // For a setting that is implemented only with this value, given as JSON text such as "false".
  void SupportOnly(const char* key, std::string_view value) const;

  // Counts keys as read which the family's reference implementation does not use either.
  void Ignore(std::initializer_list<const char*> keys) const;
  // Records the first key of this object that has a value and was not read as unsupported, unless
  // `is_inert` says that it cannot change the model's output.
  void RefuseUnread(bool (*is_inert)(std::string_view key) = nullptr) const;

 private:
  struct State {
    absl::Status first_error;
    absl::Status first_invalid;
    // The addresses of the values that were read.
    std::set<const nlohmann::json*> read;
  };

  const nlohmann::json& Peek(const char* key) const;
  const nlohmann::json& Read(const char* key) const;
  absl::Status Error(const char* key, std::string_view reason) const;
  double Bounded(const char* key, double fallback, double min, double max, bool whole) const;

  const nlohmann::json* object_;
  std::string prefix_;
  std::shared_ptr<State> state_;
};

}  // namespace tandem::engine
