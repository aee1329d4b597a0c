#include "scheduler/device_ledger.h"

#include <algorithm>
#include <utility>

#include "scheduler/money.h"

namespace tandem::scheduler {
namespace {

// A device is remembered for this long after its last worker has left, because the next worker may
// have begun to load while that one still ran.
constexpr double kRememberDeviceSeconds = 24 * 3600;

}  // namespace

double DeviceLedger::Device::Cover(Span span) {
  if (!booked || span.begin > booked->end) booked = Span{span.begin, span.begin};
  const double overlap = std::min(span.end, booked->end) - std::max(span.begin, booked->begin);
  booked = Span{std::min(span.begin, booked->begin), std::max(span.end, booked->end)};
  return span.end - span.begin - std::max(overlap, 0.0);
}

void DeviceLedger::Add(const std::string& worker, int pool, std::vector<std::string> devices,
                       double hour_price) {
  Remove(worker);
  Member& member = members_[worker];
  member.pool = pool;
  for (size_t rank = 0; rank < devices.size(); ++rank) {
    if (devices[rank].empty()) devices[rank] = worker + " rank " + std::to_string(rank);
    Device& device = devices_[std::move(devices[rank])];
    ++device.ranks.at(pool);
    device.hour_prices[worker] = hour_price;
    member.devices.push_back(&device);
  }
}

void DeviceLedger::Remove(const std::string& worker) {
  const auto entry = members_.extract(worker);
  if (!entry) return;
  for (Device* device : entry.mapped().devices) {
    --device->ranks[entry.mapped().pool];
    device->hour_prices.erase(worker);
  }
  std::erase_if(devices_, [this](const auto& each) {
    const Device& device = each.second;
    return device.all_ranks() == 0 &&
           (!device.booked || now_ - device.booked->end > kRememberDeviceSeconds);
  });
}

DeviceLedger::Booking DeviceLedger::Report(const std::string& worker, double now, double uptime,
                                           double share) {
  const auto found = members_.find(worker);
  if (found == members_.end()) return {};
  Member& member = found->second;
  now_ = now;
  Booking booking{.before_joining = !member.start};
  if (!member.start) member.start = now - uptime;
  // A first report's share is the time in which the worker had no router, and that has just ended.
  const double since = booking.before_joining ? uptime - share : member.uptime;
  const double seconds = uptime - since;
  const Span span{*member.start + since, *member.start + uptime};
  member.uptime = uptime;
  for (Device* device : member.devices) {
    const double own = seconds > 0 && share > 0 ? device->Cover(span) * share / seconds : 0;
    // Other routers have booked the rest of the worker's past.
    if (booking.before_joining) device->Cover({*member.start, span.end});
    double hour_price = 0;
    for (const auto& [each, price] : device->hour_prices) hour_price = std::max(hour_price, price);
    for (int pool = 0; pool < kPoolCount; ++pool) {
      const double part = own * device->ranks[pool] / device->all_ranks();
      booking.pools[pool].device_seconds += part;
      booking.pools[pool].dollars += DeviceCost(part, hour_price);
    }
  }
  return booking;
}

double DeviceLedger::FractionOfDevice(const std::string& worker) const {
  const auto found = members_.find(worker);
  if (found == members_.end()) return 0;
  const std::vector<Device*>& devices = found->second.devices;
  double sum = 0;
  for (const Device* device : devices) sum += 1.0 / device->all_ranks();
  return sum / static_cast<double>(devices.size());
}

int DeviceLedger::devices() const {
  return static_cast<int>(std::ranges::count_if(
      devices_, [](const auto& each) { return each.second.all_ranks() > 0; }));
}

}  // namespace tandem::scheduler
