#include "cli/flags/config_file.h"

#include "cli/flags/flags.h"
#include "tools/common/toml_keys.h"

namespace tandem::cli {

absl::StatusOr<std::vector<FlagValue>> ParseConfig(std::string_view document,
                                                   const std::string& path) {
  ASSIGN_OR_RETURN(const std::vector<tools::TomlKey> keys, tools::ParseTomlKeys(document, path));
  std::vector<FlagValue> values;
  for (const tools::TomlKey& key : keys) {
    const Flag* flag = FindFlag(key.name);
    if (flag == nullptr) return InvalidArgument("{}: there is no such flag", key.origin);
    if (flag->name == "config") {
      return InvalidArgument("{}: one file cannot include another", key.origin);
    }
    // TOML would read an unquoted 0x1f or 1e5 as a number, which would change the secret.
    if (flag->value == kSecretValue && !key.quoted) {
      return InvalidArgument("{}: must be text in quotes, or a list of such", key.origin);
    }
    values.push_back({flag, key.text, key.origin});
  }
  return values;
}

}  // namespace tandem::cli
