#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace tandem::engine {

// SHA-256, which is the hash by which the Hugging Face hub names large files.
class Sha256 {
 public:
  static constexpr size_t kHexDigits = 64;

  static std::string Of(std::string_view text);
  // Whether `text` has the form of a result.
  static bool IsDigest(std::string_view text);

  Sha256();

  void Add(std::span<const std::byte> bytes);
  // Returns the digest in lower-case hex. Nothing may be added afterwards.
  std::string Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace tandem::engine
