// Counts each device's time and cost once, however many ranks and workers share the device.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace tandem::scheduler {

// A worker reports the time for which it has run. For each of its devices, the ledger books only
// the part of that time which no other worker on the device has reported. It divides this among
// the pools by their ranks on the device. Not thread-safe.
class DeviceLedger {
 public:
  static constexpr int kPoolCount = 2;

  struct Amount {
    double device_seconds = 0;
    double dollars = 0;
  };
  struct Booking {
    std::array<Amount, kPoolCount> pools;
    // Whether this is time from before the worker joined, such as for loading its weights.
    bool before_joining = false;
  };

  // `devices` has the id of each rank's device. An empty id is a device that nobody shares. If the
  // workers of a device differ on its price, the highest counts.
  void Add(const std::string& worker, int pool, std::vector<std::string> devices,
           double hour_price);
  void Remove(const std::string& worker);

  // The worker has now run for `uptime`. Of the time since its last report, `share` is for this
  // ledger, and the rest for other routers'. All are in seconds, and `now` is on a steady clock.
  // Books nothing for a worker that is not here.
  Booking Report(const std::string& worker, double now, double uptime, double share);

  // The fraction of its device that the worker's mean rank has: 1/n if n ranks share each device.
  double FractionOfDevice(const std::string& worker) const;
  // The devices that have a worker.
  int devices() const;

 private:
  struct Span {
    double begin = 0;
    double end = 0;
  };

  struct Device {
    int all_ranks() const { return ranks[0] + ranks[1]; }
    // Marks `span` as booked, and returns how many of its seconds were not booked before.
    double Cover(Span span);

    std::array<int, kPoolCount> ranks{};
    // By worker.
    std::map<std::string, double> hour_prices;
    // The latest unbroken time that has been booked.
    std::optional<Span> booked;
  };

  struct Member {
    int pool = 0;
    // One for each rank. They point into `devices_`.
    std::vector<Device*> devices;
    // On the ledger's clock. The first report sets it, so that later ones may arrive late.
    std::optional<double> start;
    double uptime = 0;
  };

  std::map<std::string, Member> members_;
  std::map<std::string, Device> devices_;
  // The time of the latest report.
  double now_ = 0;
};

}  // namespace tandem::scheduler
