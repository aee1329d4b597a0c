#include <unistd.h>

#include <iostream>

#include "cli/commands/commands.h"
#include "cli/commands/conversation.h"
#include "cli/system/output.h"

namespace tandem::cli {
namespace {

// Returns the next line of stdin that is not blank, without a byte order mark or a line ending.
std::optional<std::string> ReadTurn(bool interactive) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  for (std::string line;;) {
    if (interactive) PrintToStderr("> ");
    if (!std::getline(std::cin, line)) return std::nullopt;
    if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
    if (line.ends_with('\r')) line.pop_back();
    if (line.find_first_not_of(" \t") != std::string::npos) return line;
  }
}

}  // namespace

absl::Status RunChat(const Settings& settings) {
  ASSIGN_OR_RETURN(Conversation conversation, Conversation::Open(settings.client(), settings.chat));
  if (settings.chat.question) return conversation.Ask(*settings.chat.question);

  const bool interactive = isatty(STDIN_FILENO) != 0;
  if (interactive) PrintToStderr("Type a message and press Enter. Ctrl-D ends the conversation.\n");
  while (const std::optional<std::string> turn = ReadTurn(interactive)) {
    absl::Status status = conversation.Ask(*turn);
    if (status.ok()) continue;
    if (!interactive) return status;
    // At a terminal the user can try again without losing the conversation so far.
    PrintError(Message(status));
  }
  if (interactive) PrintToStderr("\n");
  return absl::OkStatus();
}

}  // namespace tandem::cli
