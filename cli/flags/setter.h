// Shorthand for the setters in the tables of flags.
#pragma once

#include <utility>

#include "cli/flags/flags.h"

namespace tandem::cli {

// Stores the parsed value in `member`, or returns the error.
template <typename Member, typename Value>
absl::Status StoreParsed(Member& member, absl::StatusOr<Value> parsed) {
  ASSIGN_OR_RETURN(member, std::move(parsed));
  return absl::OkStatus();
}

}  // namespace tandem::cli

// Makes a Flag::Setter that evaluates `parse`, in which the flag's value is named `text`, and
// stores the result in a member of Settings. The `+` turns each lambda into a plain function
// pointer, so that std::function is instantiated once and not once for each flag.
#define TANDEM_SET(member, parse) \
  (+[](std::string_view text, Settings& settings) { return StoreParsed(settings.member, parse); })
