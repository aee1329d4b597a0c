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
#include "engine/checkpoint/hub_records.h"
#include "engine/config/families.h"

namespace tandem::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDisableProgressBars = "HF_HUB_DISABLE_PROGRESS_BARS";

// The files that tandem reads besides config.json and the weights. No model has all of them.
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

// Accepts "NAME" or "OWNER/NAME". hf cannot mistake an accepted name for a flag or a URL.
bool IsHubName(const std::string& model) {
  const std::vector<std::string> parts = absl::StrSplit(model, '/');
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  return parts.size() <= 2 && std::ranges::all_of(parts, [&](const std::string& part) {
           return absl::ascii_isalnum(part[0]) && std::ranges::all_of(part, allowed);
         });
}

// Returns the `hf` that scripts/run installs beside the binary, or else the first one on PATH.
absl::StatusOr<fs::path> FindHubClient() {
  std::vector<std::string> folders;
  if (const char* path = std::getenv("PATH")) folders = absl::StrSplit(path, ':');
  folders.insert(folders.begin(), OwnPath().parent_path() / "venv/bin");
  for (const fs::path folder : folders) {
    if (!folder.empty() && ::access((folder / "hf").c_str(), X_OK) == 0) return folder / "hf";
  }
  return NotFound("the hf client is not on PATH; `pipx install huggingface_hub` adds it");
}

// Returns all that the client wrote to stderr, joined into one line, or else how it ended.
std::string HubFailure(Process& client) {
  const absl::string_view message = absl::StripAsciiWhitespace(client.err());
  if (message.empty()) return "hf " + client.DescribeEnd();
  return absl::StrReplaceAll(message, {{"\n", " "}});
}

// Runs `hf download` and returns the path that it prints. With `progress_bars`, the client writes
// directly to this process's stderr.
absl::StatusOr<fs::path> Download(const std::string& model, const std::vector<std::string>& what,
                                  bool progress_bars = false) {
  ASSIGN_OR_RETURN(const fs::path program, FindHubClient());
  ProcessOptions options{.arguments = {program, "download", model, "--quiet"},
                         .environment = {{"HF_HUB_DISABLE_UPDATE_CHECK", "1"}},
                         .capture_stderr = !progress_bars};
  options.arguments.insert(options.arguments.end(), what.begin(), what.end());
  // --quiet leaves only the path on stdout, but it also turns the progress bars off.
  if (progress_bars) options.environment[kDisableProgressBars] = "0";

  ASSIGN_OR_RETURN(const std::unique_ptr<Process> client, Process::Start(options));
  const absl::Time start = absl::Now();
  for (absl::Time last_log = start; client->running(); client->Poll()) {
    AwaitReadable(client->fds(), absl::Milliseconds(50));
    if (progress_bars || absl::Now() - last_log < absl::Seconds(10)) continue;
    last_log = absl::Now();
    spdlog::info("still fetching {} after {} s", model, ToInt64Seconds(last_log - start));
  }
  if (!client->succeeded()) return Unavailable("{}", HubFailure(*client));
  return fs::path(std::string(absl::StripAsciiWhitespace(client->out())));
}

absl::StatusOr<fs::path> DownloadConfig(const std::string& model, const std::string& revision) {
  std::vector<std::string> what = {"config.json"};
  if (!revision.empty()) what.push_back("--revision=" + revision);
  return Download(model, what);
}

// config.json is fetched first and pins the commit for all other files, so that a model that is
// republished meanwhile is not mixed from two commits. The cache names each snapshot's folder after
// its commit.
absl::StatusOr<fs::path> FetchSmallFiles(const std::string& model, const std::string& revision) {
  ASSIGN_OR_RETURN(const fs::path config, DownloadConfig(model, revision));
  std::vector<std::string> what = {"--revision", config.parent_path().filename()};
  for (const char* file : kSmallFiles) what.insert(what.end(), {"--include", file});
  return Download(model, what);
}

absl::Status NotOnHub(const std::string& model, const absl::Status& cause) {
  return NotFound("the model '{}' is not a folder, and cannot be fetched from Hugging Face: {}",
                  model, Message(cause));
}

// A folder has only one version, so a revision can only confirm it.
absl::Status CheckFolderIsRevision(const fs::path& folder, const std::string& revision) {
  if (revision.empty() || revision == engine::HubRevision(folder)) return absl::OkStatus();
  return InvalidArgument("--revision needs a Hugging Face name as --model, but '{}' is a folder",
                         folder.string());
}

absl::StatusOr<fs::path> FetchFromHub(const std::string& model, ModelFiles files,
                                      const std::string& revision) {
  spdlog::info("looking up {} on Hugging Face", model);
  absl::StatusOr<fs::path> folder = FetchSmallFiles(model, revision);
  if (!folder.ok()) return NotOnHub(model, folder.status());
  spdlog::info("using the commit {} of {}", folder->filename().string(), model);
  // A file appears in the cache only when it is complete.
  if (files == ModelFiles::kWithoutWeights || fs::exists(*folder / "model.safetensors")) {
    return folder;
  }
  // Downloading weights can take hours, so check first that tandem can serve this model.
  RETURN_IF_ERROR(engine::ReadModelConfig(*folder).status());
  spdlog::info("fetching the weights of {} that are not cached", model);
  const bool progress_bars =
      isatty(STDERR_FILENO) != 0 && std::getenv(kDisableProgressBars) == nullptr;
  folder = Download(
      model, {"--revision", folder->filename(), "--include", "*.safetensors", "--exclude", "*/*"},
      progress_bars);
  RETURN_IF_ERROR(Annotate(folder.status(), "cannot fetch the weights of " + model));
  return folder;
}

}  // namespace

absl::StatusOr<fs::path> FindModel(const std::string& model, ModelFiles files,
                                   const std::string& revision) {
  std::error_code error;
  const fs::file_status status = fs::status(model, error);
  if (fs::is_directory(status)) {
    RETURN_IF_ERROR(CheckFolderIsRevision(model, revision));
    return fs::path(model);
  }
  if (fs::exists(status)) {
    return InvalidArgument("the model '{}' is a file; give the folder that has config.json", model);
  }
  if (!IsHubName(model)) {
    return NotFound("cannot open the model folder '{}': {}", model, error.message());
  }
  return FetchFromHub(model, files, revision);
}

absl::StatusOr<fs::path> FindModelConfig(const std::string& model, const std::string& revision) {
  std::error_code error;
  const fs::file_status status = fs::status(model, error);
  if (fs::is_directory(status)) {
    RETURN_IF_ERROR(CheckFolderIsRevision(model, revision));
    return fs::path(model) / "config.json";
  }
  if (fs::exists(status) || model.ends_with(".json") || !IsHubName(model)) return fs::path(model);
  spdlog::info("looking up {} on Hugging Face", model);
  absl::StatusOr<fs::path> config = DownloadConfig(model, revision);
  return config.ok() ? config : NotOnHub(model, config.status());
}

}  // namespace tandem::cli
