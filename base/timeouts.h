// How long tandem waits for a peer or a disk. They are passed in, so that a test of a timeout need
// not wait for the default, and a test of something else need not race against it.
#pragma once

#include <chrono>

namespace tandem {

struct Timeouts {
  using Duration = std::chrono::milliseconds;

  // A router evicts a worker that has sent no heartbeat for this long.
  Duration worker_heartbeat = std::chrono::seconds(5);
  // A worker frees all that a router has asked for when that router has been silent for this long.
  Duration router_heartbeat = std::chrono::seconds(5);
  // A worker exits when its step loop has made no progress for this long. A step may take longer.
  Duration step_progress = std::chrono::seconds(20);
  // A unit breaks up when one of its ranks has sent no heartbeat for this long.
  Duration rank_heartbeat = std::chrono::seconds(5);
  // A request fails when a pool that it needs has been empty for this long.
  Duration empty_pool = std::chrono::seconds(30);
  // A pool's largest worker still sets the context for this long after it has left. That is longer
  // than a large model takes to load.
  Duration large_worker = std::chrono::minutes(30);
  // A router avoids a worker for this long after the worker has failed a request.
  Duration circuit_breaker = std::chrono::seconds(10);
  // A router sends a keep-alive on a client's stream that has been silent for this long.
  Duration keep_alive = std::chrono::seconds(10);
  // A command-line client gives up on a router that has not answered for this long.
  Duration connect = std::chrono::seconds(20);
  // A KV transfer fails when it has made no progress for this long.
  Duration kv_transfer = std::chrono::seconds(20);
  // A prompt is computed instead when its cached pages have not come from disk for this long.
  Duration disk_read = std::chrono::seconds(2);
  // A worker looks its routers' names up again after this long.
  Duration dns_refresh = std::chrono::seconds(5);
};

}  // namespace tandem
