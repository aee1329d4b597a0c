#include "engine/unit/trace.h"

#include <spdlog/spdlog.h>

#include <cerrno>

namespace tandem::engine {
namespace {

constexpr int64_t kEventBytes = 96;
constexpr std::string_view kClosing = "\n]\n";

}  // namespace

absl::StatusOr<Trace> Trace::Open(Mesh& mesh, const std::filesystem::path& file) {
  Trace trace(mesh);
  if (mesh.rank() != 0) return trace;
  trace.file_.open(file);
  if (!trace.file_) return InvalidArgument("cannot write {}: {}", file.string(), ErrnoText(errno));
  std::string names;
  for (int rank = 0; rank < mesh.size(); ++rank) {
    const auto name = [&](const char* what, Track track, std::string_view text) {
      names +=
          fmt::format(R"({}{{"ph":"M","name":"{}_name","pid":{},"tid":{},"args":{{"name":"{}"}}}})",
                      names.empty() ? "[\n" : ",\n", what, rank + 1, 2 * rank + 1 + track, text);
    };
    name("process", kCompute, fmt::format("rank {}", rank));
    name("thread", kCompute, "compute");
    name("thread", kExchange, "exchange");
  }
  trace.Append(names);
  return trace;
}

int64_t* Trace::Stage(const char* name, int half) { return Add({name, half, kCompute}); }
int64_t* Trace::Exchange(const char* name, int half) { return Add({name, half, kExchange}); }

int64_t* Trace::Add(const Label& label) {
  if (bytes_ > kMostBytes) return nullptr;
  labels_.push_back(label);
  if (times_.size() < labels_.size()) times_.emplace_back();
  return times_[labels_.size() - 1].at;
}

absl::Status Trace::Write() {
  if (labels_.empty()) return absl::OkStatus();
  std::vector<Times> own(times_.begin(), times_.begin() + std::ssize(labels_));
  int64_t next = kernels::Shipper::Now();
  for (size_t i = own.size(); i-- > 0;) {
    if (labels_[i].track == kCompute) own[i].at[1] = std::exchange(next, own[i].at[0]);
  }
  ASSIGN_OR_RETURN(const std::vector<Times> all, GatherLists<Times>(*mesh_, own));
  bytes_ += kEventBytes * std::ssize(all);
  if (origin_ == 0) origin_ = next - 1'000'000'000;
  std::string events;
  for (size_t i = 0; i < all.size() && file_.is_open(); ++i) {
    const Label& label = labels_[i % own.size()];
    const auto rank = static_cast<int>(i / own.size());
    const auto [begin, end] = all[i].at;
    events += fmt::format(
        ",\n"
        R"({{"ph":"X","name":"{} {}","pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f}}})",
        label.name, "AB"[label.half], rank + 1, 2 * rank + 1 + label.track,
        static_cast<double>(begin - origin_) / 1e3, static_cast<double>(end - begin) / 1e3);
  }
  labels_.clear();
  if (file_.is_open()) Append(events);
  return absl::OkStatus();
}

void Trace::Append(std::string_view events) {
  // In one write, so that a reader finds the file closed off.
  file_ << std::string(events).append(kClosing) << std::flush;
  file_.seekp(-std::ssize(kClosing), std::ios::cur);
  if (file_) return;
  spdlog::warn("the trace ends here: {}", ErrnoText(errno));
  file_.close();
}

}  // namespace tandem::engine
