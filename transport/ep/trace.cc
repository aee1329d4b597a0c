#include "transport/ep/trace.h"

#include <spdlog/spdlog.h>

#include <cerrno>
#include <chrono>
#include <utility>

namespace tandem::ep {
namespace {

constexpr int64_t kEventBytes = 96;
constexpr std::string_view kClosing = "\n]\n";

}  // namespace

absl::StatusOr<Trace> Trace::Open(ProcessGroup& group, const std::filesystem::path& file) {
  Trace trace(group);
  if (group.rank() != 0) return trace;
  trace.file_.open(file);
  if (!trace.file_) return InvalidArgument("cannot write {}: {}", file.string(), ErrnoText(errno));
  std::string names;
  for (int rank = 0; rank < group.size(); ++rank) {
    const auto name = [&](const char* what, Track track, std::string_view text) {
      names +=
          fmt::format(R"({}{{"ph":"M","name":"{}_name","pid":{},"tid":{},"args":{{"name":"{}"}}}})",
                      names.empty() ? "[\n" : ",\n", what, rank + 1, 2 * rank + 1 + track, text);
    };
    name("process", kCompute, fmt::format("rank {}", rank));
    name("thread", kCompute, "compute");
    name("thread", kAllToAll, "exchange");
  }
  trace.Append(names);
  return trace;
}

int64_t Trace::Now() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

int64_t* Trace::AddStage(const char* name, int micro_batch) {
  return Add({name, micro_batch, kCompute});
}

int64_t* Trace::AddAllToAll(const char* name, int micro_batch) {
  return Add({name, micro_batch, kAllToAll});
}

int64_t* Trace::Add(const Label& label) {
  if (bytes_ > kMaxBytes) return nullptr;
  Step& step = open_.front();
  step.labels.push_back(label);
  if (step.intervals.size() < step.labels.size()) step.intervals.emplace_back();
  return step.intervals[step.labels.size() - 1].at;
}

int64_t* Trace::EndStep() {
  ended_.splice(ended_.end(), open_, open_.begin());
  if (open_.empty()) open_.emplace_back();
  Step& step = ended_.back();
  return step.labels.empty() ? nullptr : &step.end;
}

absl::Status Trace::WriteStep() {
  TANDEM_CHECK(!ended_.empty());
  Step& step = ended_.front();
  absl::Status status = step.labels.empty() ? absl::OkStatus() : Write(step);
  step.labels.clear();
  open_.splice(open_.end(), ended_, ended_.begin());
  return status;
}

absl::Status Trace::Write(const Step& step) {
  std::vector<Interval> own(step.intervals.begin(),
                            step.intervals.begin() + std::ssize(step.labels));
  int64_t next = step.end;
  for (size_t i = own.size(); i-- > 0;) {
    if (step.labels[i].track == kCompute) own[i].at[1] = std::exchange(next, own[i].at[0]);
  }
  ASSIGN_OR_RETURN(const std::vector<Interval> all, AllGatherList<Interval>(*group_, own));
  bytes_ += kEventBytes * std::ssize(all);
  if (origin_ == 0) origin_ = next - 1'000'000'000;
  if (!file_.is_open()) return absl::OkStatus();
  std::string events;
  for (size_t i = 0; i < all.size(); ++i) {
    const Label& label = step.labels[i % own.size()];
    const auto rank = static_cast<int>(i / own.size());
    const auto [begin, end] = all[i].at;
    events += fmt::format(
        ",\n"
        R"({{"ph":"X","name":"{} {}","pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f}}})",
        label.name, "AB"[label.micro_batch], rank + 1, 2 * rank + 1 + label.track,
        static_cast<double>(begin - origin_) / 1e3, static_cast<double>(end - begin) / 1e3);
  }
  Append(events);
  return absl::OkStatus();
}

void Trace::Append(std::string_view events) {
  // One write adds the events and closes the array, so that a reader always finds valid JSON.
  file_ << std::string(events).append(kClosing) << std::flush;
  file_.seekp(-std::ssize(kClosing), std::ios::cur);
  if (file_) return;
  spdlog::warn("the trace ends here: {}", ErrnoText(errno));
  file_.close();
}

}  // namespace tandem::ep
