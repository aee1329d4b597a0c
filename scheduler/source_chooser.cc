#include "scheduler/source_chooser.h"

#include <algorithm>

namespace tandem::scheduler {

ReadSource SourceChooser::Quicker() const {
  return rates_[1].value_or(0) > rates_[0].value_or(0) ? ReadSource::kCheckpoint
                                                       : ReadSource::kPeer;
}

ReadSource SourceChooser::Next() {
  for (const ReadSource source : {ReadSource::kPeer, ReadSource::kCheckpoint}) {
    if (!rates_[static_cast<int>(source)]) return source;
  }
  if (++reads_since_trial_ < interval_) return Quicker();
  reads_since_trial_ = 0;
  interval_ = std::min(4 * interval_, kMaxInterval);
  return OtherThan(Quicker());
}

void SourceChooser::Record(ReadSource source, double bytes_per_second) {
  const ReadSource quicker = Quicker();
  std::optional<double>& rate = rates_[static_cast<int>(source)];
  // Only the source in use has a recent rate, which smooths the noise out.
  const bool smooth = source == quicker && rate > 0 && bytes_per_second > 0;
  rate = smooth ? (*rate + bytes_per_second) / 2 : bytes_per_second;
  if (Quicker() == quicker) return;
  interval_ = kFirstInterval;
  reads_since_trial_ = 0;
}

}  // namespace tandem::scheduler
