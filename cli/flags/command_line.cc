#include "cli/flags/command_line.h"

#include <absl/strings/str_join.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>

#include "base/files.h"
#include "cli/flags/config_file.h"
#include "cli/flags/flags.h"
#include "cli/flags/price_flags.h"
#include "cli/flags/values.h"

namespace tandem::cli {
namespace {

constexpr const char* kQuestion = "TEXT";

bool Takes(const Command& command, const Flag& flag) { return (command.scopes & flag.scopes) != 0; }

std::string Dashed(const Flag& flag) { return fmt::format("--{}", flag.name); }

// The help lists flags under these headings.
std::string HelpGroup(const Flag& flag) {
  if ((flag.scopes & kPrices) != 0) return "Prices";
  if ((flag.scopes & kRouter) != 0 && flag.scopes != kRouter) return "Access";
  if (flag.scopes == kRouter) return "Router";
  if ((flag.scopes & (kWorker | kDevice | kMembership)) != 0) return "Workers";
  if (flag.scopes == kLoad) return "Load";
  if ((flag.scopes & kLayout) != 0) return "Workers";
  if (flag.scopes == kAssumption) return "Assumptions (the report shows their defaults)";
  return flag.scopes == kAnswer ? "Answer" : "Options";
}

void Declare(const Command& command, CLI::App& app) {
  CLI::App* parser = app.add_subcommand(std::string(command.name), std::string(command.help));
  parser->group("Commands");
  for (const Flag& flag : AllFlags()) {
    if (!Takes(command, flag)) continue;
    CLI::Option* option =
        flag.value.empty()
            ? parser->add_flag(Dashed(flag))
            : parser->add_option(Dashed(flag))->type_name(std::string(flag.value))->take_all();
    option->description(flag.help)->group(HelpGroup(flag));
  }
  if (command.takes_question) {
    parser->add_option(kQuestion)->description(
        "The question. Without it, each line of stdin is one turn");
  }
}

absl::Status CheckNothingIsLeft(const CLI::App& app) {
  for (const std::string& word : app.remaining(/*recurse=*/true)) {
    if (word == "--") continue;
    if (app.get_subcommands().empty()) {
      return InvalidArgument("'{}' is not a command; see tandem --help", word);
    }
    const std::string& name = app.get_subcommands().front()->get_name();
    if (word.starts_with('-')) {
      return InvalidArgument("{} has no flag {}; see tandem {} --help", name,
                             word.substr(0, word.find('=')), name);
    }
    for (const Flag& flag : AllFlags()) {
      const CLI::Option* option = app.get_subcommands().front()->get_option_no_throw(Dashed(flag));
      if (flag.value != kSecretValue || option == nullptr || option->empty()) continue;
      // The word may be a second secret, so the message does not repeat it.
      return InvalidArgument(
          "unexpected argument; to give {} several values, separate them with commas",
          Dashed(flag));
    }
    return InvalidArgument("unexpected argument '{}'; text with spaces needs quotes", word);
  }
  return absl::OkStatus();
}

// Returns each flag's value from the command line, or else from the environment.
std::vector<FlagValue> DirectValues(const Command& command, const CLI::App& parser) {
  std::vector<FlagValue> values;
  for (const Flag& flag : AllFlags()) {
    if (!Takes(command, flag)) continue;
    const std::string variable = EnvironmentName(flag);
    // If a flag is repeated, its last value wins, but secrets and timeouts add up. An empty
    // variable counts as unset, but an empty secret must be an error, since ignoring it would let
    // everyone in.
    const bool secret = flag.value == kSecretValue;
    if (const CLI::results_t& typed = parser.get_option(Dashed(flag))->results(); !typed.empty()) {
      const bool adds_up = secret || flag.scopes == kTimeouts;
      values.push_back({&flag, adds_up ? absl::StrJoin(typed, ",") : typed.back(), Dashed(flag)});
    } else if (const char* text = std::getenv(variable.c_str());
               text != nullptr && (*text != 0 || secret)) {
      values.push_back({&flag, text, variable});
    }
  }
  return values;
}

// Adds the --config file's values for the flags that `values` lacks.
absl::Status AddFileValues(const Command& command, std::vector<FlagValue>& values) {
  const auto config = std::ranges::find(values, FindFlag("config"), &FlagValue::flag);
  if (config == values.end() || config->text.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string path, ParsePath(config->text));
  ASSIGN_OR_RETURN(const std::string document, ReadFile(path));
  ASSIGN_OR_RETURN(const std::vector<FlagValue> keys, ParseConfig(document, path));
  for (FlagValue key : keys) {
    key.flag = FindFlag(key.flag->name, command.scopes);
    const bool overridden = std::ranges::find(values, key.flag, &FlagValue::flag) != values.end();
    if (key.flag != nullptr && !overridden) values.push_back(std::move(key));
  }
  return absl::OkStatus();
}

// Without --ask, a user might take `up --temperature 0` for setting the server's default.
absl::Status CheckAnswerFlagsHaveAQuestion(const Settings& settings) {
  for (const FlagValue& value : settings.given) {
    if (value.flag->scopes == kAnswer && value.origin == Dashed(*value.flag) &&
        !settings.chat.question) {
      return InvalidArgument("{} needs --ask; a client sets it in each request", value.origin);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Settings> ReadSettings(const Command& command, const CLI::App& parser) {
  std::vector<FlagValue> values = DirectValues(command, parser);
  RETURN_IF_ERROR(AddFileValues(command, values));
  Settings settings;
  for (const FlagValue& value : values) RETURN_IF_ERROR(Apply(value, settings));
  RETURN_IF_ERROR(CheckPriceFlags(settings));
  if (command.check != nullptr) RETURN_IF_ERROR(command.check(settings));
  if (!command.takes_question) {
    RETURN_IF_ERROR(CheckAnswerFlagsHaveAQuestion(settings));
  } else if (const CLI::results_t& text = parser.get_option(kQuestion)->results(); !text.empty()) {
    settings.chat.question = text.front();
  }
  return settings;
}

}  // namespace

absl::StatusOr<Invocation> ParseCommandLine(int argc, const char* const* argv) {
  CLI::App app("An LLM inference server with separate prefill and decode pools.", "tandem");
  app.set_version_flag("--version", "tandem " TANDEM_VERSION);
  app.footer("Every flag can also come from TANDEM_<FLAG> or from the --config file.");
  app.get_formatter()->column_width(32);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.allow_extras()->require_subcommand(0, 1);
  for (const Command& command : AllCommands()) Declare(command, app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    return Invocation{.help = app.help()};
  } catch (const CLI::CallForVersion&) {
    return Invocation{.help = app.version() + "\n"};
  } catch (const CLI::ParseError& error) {
    return InvalidArgument("{}", error.what());
  }
  for (const Command& command : AllCommands()) {
    const CLI::App& parser = *app.get_subcommand(std::string(command.name));
    if (!parser.parsed()) continue;
    RETURN_IF_ERROR(CheckNothingIsLeft(app));
    ASSIGN_OR_RETURN(Settings settings, ReadSettings(command, parser));
    return Invocation{.command = &command, .settings = std::move(settings)};
  }
  RETURN_IF_ERROR(CheckNothingIsLeft(app));
  return InvalidArgument("a command is needed\n\n{}", app.help());
}

}  // namespace tandem::cli
