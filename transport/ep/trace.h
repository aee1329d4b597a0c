// Times the stages of a unit's steps, which are the same on all ranks. Rank 0 writes them in the
// Trace Event Format, which Perfetto opens. The file is valid after each step.
#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <fstream>
#include <list>
#include <string_view>
#include <vector>

#include "transport/ep/process_group.h"

namespace tandem::ep {

// Its owner only opens it, and gives it to an AllToAllDispatcher. Not thread-safe.
class Trace {
 public:
  static constexpr int64_t kMaxBytes = 64 << 20;

  // Only rank 0 reads `file`. The group must outlive the trace.
  static absl::StatusOr<Trace> Open(ProcessGroup& group, const std::filesystem::path& file);

  // In nanoseconds of the wall clock, which a unit's machines share.
  static int64_t Now();

  // These three return where the device is to store Now(), or null if nothing is to be timed.
  // The beginning of a stage of computing, which lasts until the next one begins.
  int64_t* AddStage(const char* name, int micro_batch);
  // Two times: the beginning and the end of an all-to-all.
  int64_t* AddAllToAll(const char* name, int micro_batch);
  // The end of the step's last stage. Later stages belong to the next step.
  int64_t* EndStep();

  // Writes the oldest ended step, which the device must have finished. All ranks call it together.
  absl::Status WriteStep();

 private:
  enum Track { kCompute, kAllToAll };
  struct Label {
    const char* name;
    int micro_batch;
    Track track;
  };
  struct Interval {
    int64_t at[2];
  };
  struct Step {
    std::vector<Label> labels;
    // It only grows, so that equal steps store to equal addresses and can share a CUDA graph.
    std::deque<Interval> intervals;
    int64_t end = 0;
  };

  explicit Trace(ProcessGroup& group) : group_(&group) {}

  int64_t* Add(const Label& label);
  absl::Status Write(const Step& step);
  void Append(std::string_view events);

  ProcessGroup* group_;
  std::ofstream file_;
  // Subtracted from all times, so that those in the file are small.
  int64_t origin_ = 0;
  // An estimate of the file's size, which all ranks make alike.
  int64_t bytes_ = 0;
  // The first is being recorded, and the others are kept for reuse.
  std::list<Step> open_{1};
  // Oldest first.
  std::list<Step> ended_;
};

}  // namespace tandem::ep
