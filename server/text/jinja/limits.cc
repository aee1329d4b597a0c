#include "server/text/jinja/limits.h"

namespace tandem::text::jinja {
namespace {

constexpr size_t kWorkBetweenPolls = size_t{1} << 16;

thread_local size_t work_left = kMaxWork;
thread_local std::stop_token work_stop;

}  // namespace

void ResetWork(std::stop_token stop) {
  work_left = kMaxWork;
  work_stop = std::move(stop);
}

void Spend(size_t work) {
  if (work > work_left) Fail("rendering takes too many steps");
  if (work > work_left % kWorkBetweenPolls && work_stop.stop_requested())
    Fail("rendering was stopped");
  work_left -= work;
}

void CheckBytes(size_t count) {
  if (count > kMaxTextBytes) Fail("the text is longer than {} MiB", kMaxTextBytes >> 20);
}

void Append(MarkedText& out, std::string_view text, Origin origin) {
  CheckBytes(out.size() + text.size());
  out.Append(text, origin);
}

void Append(MarkedText& out, const MarkedText& source, std::string_view part) {
  CheckBytes(out.size() + part.size());
  out.Append(source, part);
}

void Append(MarkedText& out, const MarkedText& source) { Append(out, source, source.str()); }

void CheckItems(size_t count) {
  if (count > kMaxItems) Fail("a list or dict has more than {} items", kMaxItems);
}

Level::Level(int& depth, int limit) : depth_(depth) {
  if (depth_ >= limit) Fail("nesting is deeper than {} levels", limit);
  ++depth_;
}

}  // namespace tandem::text::jinja
