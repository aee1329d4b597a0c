// Writes JSON text directly, with no tree of values in between.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <string>
#include <string_view>

namespace tandem::server {

// Appends `text` in quotes. Invalid UTF-8 becomes U+FFFD.
void AppendJsonString(std::string_view text, std::string& out);
// Appends a finite number, in the fewest digits that read back as the same double. It always has a
// fraction or an exponent, so that clients read it as a floating-point number.
void AppendJsonFloat(double value, std::string& out);
void AppendJsonInteger(int64_t value, std::string& out);

// A queue of JSON text. Its long parts stay in their compact form until they are taken, so a large
// reply never exists as a whole. The caller writes the punctuation. Not thread-safe.
class JsonWriter {
 public:
  // Appends a little more text to `out`, and returns whether any is left.
  using Source = std::function<bool(std::string& out)>;
  // Appends one or more elements of a list to `out`, each followed by a comma.
  using Elements = std::function<void(size_t index, std::string& out)>;

  // These add to the end of the queue.
  JsonWriter& Raw(std::string_view text);
  JsonWriter& Integer(int64_t value);
  JsonWriter& String(std::string text);
  // Adds a list, whose elements come from `count` calls of `elements`.
  JsonWriter& List(size_t count, Elements elements);

  bool empty() const { return ready_.empty() && deferred_.empty(); }
  // Moves text from the front of the queue to `out`, until that has at least `size` bytes.
  void MoveTo(std::string& out, size_t size);

 private:
  struct Deferred {
    Source source;
    // The text that follows the source's.
    std::string after;
  };

  std::string& tail() { return deferred_.empty() ? ready_ : deferred_.back().after; }

  std::string ready_;
  std::list<Deferred> deferred_;
};

}  // namespace tandem::server
