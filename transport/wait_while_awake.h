// A timeout that leaves out the pauses of this process; base/awake_clock.h says why.
#pragma once

#include <algorithm>
#include <chrono>

namespace tandem::transport {

// Calls `wait(slice)`, which waits up to `slice` for something and returns whether it has happened,
// until it has or the slices add up to `timeout`. A pause of any length uses up one slice, which is
// a tenth of the timeout or less.
template <typename Wait>
bool WaitWhileAwake(std::chrono::milliseconds timeout, Wait wait) {
  using std::chrono::milliseconds;
  const milliseconds slice = std::clamp(timeout / 10, milliseconds(1), milliseconds(1000));
  for (; timeout > slice; timeout -= slice) {
    if (wait(slice)) return true;
  }
  return wait(timeout);
}

}  // namespace tandem::transport
