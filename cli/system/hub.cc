#include "cli/system/hub.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/time/clock.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "cli/system/process.h"
#include "engine/config/families.h"

namespace tandem::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kNoBars = "HF_HUB_DISABLE_PROGRESS_BARS";

// All that tandem reads besides config.json and the weights. No model has every one.
constexpr const char* kSmallFiles[] = {
    "additional_chat_templates/tool_use.jinja",
    "chat_template.jinja",
    "generation_config.json",
    "model.safetensors.index.json",
    "special_tokens_map.json",
    "tiktoken.model",
    "tokenizer.json",
    "tokenizer_config.json",
};

// "NAME" or "OWNER/NAME". Nothing that passes can be taken for one of hf's flags or URLs.
bool IsHubName(const std::string& model) {
  const std::vector<std::string> parts = absl::StrSplit(model, '/');
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  return parts.size() <= 2 && std::ranges::all_of(parts, [&](const std::string& part) {
           return absl::ascii_isalnum(part[0]) && std::ranges::all_of(part, allowed);
         });
}

// The one that scripts/run installs beside the binary, or else the first on PATH.
absl::StatusOr<fs::path> FindHubClient() {
  std::vector<std::string> folders;
  if (const char* path = std::getenv("PATH")) folders = absl::StrSplit(path, ':');
  folders.insert(folders.begin(), OwnPath().parent_path() / "venv/bin");
  for (const fs::path folder : folders) {
    if (!folder.empty() && ::access((folder / "hf").c_str(), X_OK) == 0) return folder / "hf";
  }
  return NotFound("the hf client is not on PATH; `pipx install huggingface_hub` adds it");
}

// The client's own words as one line, if they were captured.
std::string HubFailure(Process& client) {
  absl::string_view words = client.err();
  if (const size_t start = words.find("Error: "); start != absl::string_view::npos) {
    words.remove_prefix(words.rfind('\n', start) + 1);
    absl::ConsumePrefix(&words, "Error: ");
  }
  // Its advice on debugging it and on publishing a model does not help here.
  for (const char* advice : {"\nHint: ", "\nIf the repo does not exist"}) {
    words = absl::StripAsciiWhitespace(words.substr(0, words.find(advice)));
  }
  return words.empty() ? "hf " + client.DescribeEnd() : absl::StrReplaceAll(words, {{"\n", " "}});
}

// Runs `hf download` and returns the path that it prints. With `bars`, the client has stderr.
absl::StatusOr<fs::path> Download(const std::string& model, const std::vector<std::string>& what,
                                  bool bars = false) {
  ASSIGN_OR_RETURN(const fs::path program, FindHubClient());
  ProcessOptions options{.arguments = {program, "download", model, "--quiet"},
                         .environment = {{"HF_HUB_DISABLE_UPDATE_CHECK", "1"}},
                         .capture_stderr = !bars};
  options.arguments.insert(options.arguments.end(), what.begin(), what.end());
  // --quiet leaves only the path on stdout, but also turns the bars off.
  if (bars) options.environment[kNoBars] = "0";

  ASSIGN_OR_RETURN(const std::unique_ptr<Process> client, Process::Start(options));
  const absl::Time start = absl::Now();
  for (absl::Time told = start; client->running(); client->Poll()) {
    AwaitReadable(client->fds(), absl::Milliseconds(50));
    if (bars || absl::Now() - told < absl::Seconds(10)) continue;
    told = absl::Now();
    spdlog::info("still fetching {} after {} s", model, ToInt64Seconds(told - start));
  }
  if (!client->succeeded()) return Unavailable("{}", HubFailure(*client));
  return fs::path(std::string(absl::StripAsciiWhitespace(client->out())));
}

// config.json comes first and decides the commit of all other files, so that a model that is
// republished meanwhile is not mixed from two. The cache names a snapshot's folder for its commit.
absl::StatusOr<fs::path> FetchSmallFiles(const std::string& model) {
  ASSIGN_OR_RETURN(const fs::path config, Download(model, {"config.json"}));
  std::vector<std::string> what = {"--revision", config.parent_path().filename()};
  for (const char* file : kSmallFiles) what.insert(what.end(), {"--include", file});
  return Download(model, what);
}

absl::Status NotOnHub(const std::string& model, const absl::Status& cause) {
  return NotFound("the model '{}' is not a folder, and cannot be fetched from Hugging Face: {}",
                  model, Message(cause));
}

absl::StatusOr<fs::path> FetchFromHub(const std::string& model, ModelFiles files) {
  spdlog::info("looking up {} on Hugging Face", model);
  absl::StatusOr<fs::path> folder = FetchSmallFiles(model);
  if (!folder.ok()) return NotOnHub(model, folder.status());
  // A file enters the cache only once it is whole.
  if (files == ModelFiles::kWithoutWeights || fs::exists(*folder / "model.safetensors")) {
    return folder;
  }
  // Weights can take hours, so first see that they will be of use.
  RETURN_IF_ERROR(engine::ReadModelConfig(*folder).status());
  spdlog::info("fetching the weights of {} that are not cached", model);
  const bool bars = isatty(STDERR_FILENO) != 0 && std::getenv(kNoBars) == nullptr;
  folder = Download(
      model, {"--revision", folder->filename(), "--include", "*.safetensors", "--exclude", "*/*"},
      bars);
  RETURN_IF_ERROR(Annotate(folder.status(), "cannot fetch the weights of " + model));
  return folder;
}

}  // namespace

absl::StatusOr<fs::path> FindModel(const std::string& model, ModelFiles files) {
  std::error_code error;
  const fs::file_status status = fs::status(model, error);
  if (fs::is_directory(status)) return fs::path(model);
  if (fs::exists(status)) {
    return InvalidArgument("the model '{}' is a file; give the folder that has config.json", model);
  }
  if (!IsHubName(model)) {
    return NotFound("cannot open the model folder '{}': {}", model, error.message());
  }
  return FetchFromHub(model, files);
}

absl::StatusOr<fs::path> FindModelConfig(const std::string& model) {
  std::error_code error;
  const fs::file_status status = fs::status(model, error);
  if (fs::is_directory(status)) return fs::path(model) / "config.json";
  if (fs::exists(status) || model.ends_with(".json") || !IsHubName(model)) return fs::path(model);
  spdlog::info("looking up {} on Hugging Face", model);
  absl::StatusOr<fs::path> config = Download(model, {"config.json"});
  return config.ok() ? config : NotOnHub(model, config.status());
}

}  // namespace tandem::cli
