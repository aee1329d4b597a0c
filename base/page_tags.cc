#include "base/page_tags.h"

#include <xxhash.h>

namespace tandem {

std::vector<PageTag> TagPages(std::span<const Token> prompt, std::string_view salt,
                              uint64_t choice_group) {
  std::vector<PageTag> tags;
  tags.reserve(prompt.size() / kPageTokens + 1);
  uint64_t hash = XXH3_64bits(salt.data(), salt.size());
  for (; prompt.size() >= kPageTokens; prompt = prompt.subspan(kPageTokens)) {
    hash = XXH3_64bits_withSeed(prompt.data(), kPageTokens * sizeof(Token), hash);
    tags.push_back(PageTag{hash});
  }
  if (choice_group != 0) {
    tags.push_back(
        PageTag{XXH3_64bits_withSeed(prompt.data(), prompt.size_bytes(), hash ^ choice_group)});
  }
  return tags;
}

}  // namespace tandem
