#include "base/files.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <nlohmann/json.hpp>

namespace tandem {

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path) {
  const auto close = [](FILE* file) { (void)std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"));
  std::string content;
  std::array<char, 1 << 16> block;
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    content.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
  }
  if (!file || std::ferror(file.get()) != 0) {
    return NotFound("cannot read {}: {}", path.string(), ErrnoText(errno));
  }
  return content;
}

absl::StatusOr<nlohmann::json> ReadJsonObject(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  try {
    nlohmann::json value = nlohmann::json::parse(text);
    if (!value.is_object()) return InvalidArgument("{} must hold a JSON object", path.string());
    return value;
  } catch (const nlohmann::json::exception& error) {
    return InvalidArgument("{} is not valid JSON: {}", path.string(), error.what());
  }
}

}  // namespace tandem
