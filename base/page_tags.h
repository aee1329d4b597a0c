// Short block hashes of a prompt's pages, which a router uses for prefix-aware routing. A collision
// can only send a request to a worse worker, because workers look pages up by cryptographic keys.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/token.h"

namespace tandem {

// A hash of a page's tokens, all tokens before them, and the cache salt.
enum class PageTag : uint64_t {};

// Returns one tag for each full page. `choice_group` is the id that the choices of one request
// share, or 0. If it is not 0, one more tag follows, which stands for that request's whole prompt.
std::vector<PageTag> TagPages(std::span<const Token> prompt, std::string_view salt,
                              uint64_t choice_group = 0);

}  // namespace tandem
