// Decides where a rank reads its next expert from, by the rates that it has measured.
#pragma once

#include <optional>

namespace tandem::scheduler {

enum class ReadSource { kPeer, kCheckpoint };

constexpr ReadSource OtherThan(ReadSource source) {
  return source == ReadSource::kPeer ? ReadSource::kCheckpoint : ReadSource::kPeer;
}

// It tries a peer, then the checkpoint, and from then on takes the quicker. Since rates change, the
// slower is tried again after 4, 16 and 64 reads, and then once in 256.
class SourceChooser {
 public:
  ReadSource Next();
  // A read that failed has a rate of 0.
  void Record(ReadSource source, double bytes_per_second);
  // Whether the last read from it failed.
  bool failing(ReadSource source) const { return rates_[static_cast<int>(source)] == 0; }

 private:
  static constexpr int kFirstInterval = 4;
  static constexpr int kMaxInterval = 256;

  ReadSource Quicker() const;

  std::optional<double> rates_[2];
  int interval_ = kFirstInterval;
  int reads_since_trial_ = 0;
};

}  // namespace tandem::scheduler
