"""Real workers that follow tandem_desired_workers."""

import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from typing import Any

from support.answers import ONE_THREAD, ask, metric, random_request
from support.process import wait_for

CLIENTS = 4
MAX_WORKERS = 3


class Autoscaler:
    """Starts and drains workers, as KEDA and Kubernetes would."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.pools = {"prefill": list(cluster.prefill), "decode": list(cluster.decode)}
        self.drained = []

    def follow(self):
        """Returns the pools' sizes."""
        for pool, workers in self.pools.items():
            desired = min(metric(self.cluster.http, "desired_workers", pool=pool), MAX_WORKERS)
            while len(workers) < desired:
                workers.append(self.cluster.add_worker(pool))
            while len(workers) > desired:
                self.drained.append(workers.pop(0))
                self.drained[-1].send_signal(signal.SIGTERM)
        return tuple(map(len, self.pools.values()))

    def follow_until(self, sizes):
        wait_for(lambda: self.follow() == sizes, f"pools of {sizes}")


def test_the_pools_track_a_load_that_shifts_from_long_prompts_to_long_answers(
    start_cluster, tiny_v3
):
    # With these targets, the sizes do not depend on the machine's speed: prefill should idle half
    # of the time, and decode needs a slot for each answer.
    targets = ["--ttft-target", 1, "--tpot-target", 1e6, "--scale-window", 2]
    cluster = start_cluster(
        tiny_v3, router_flags=targets, worker_flags=[*ONE_THREAD, "--max-batch", 2]
    )
    autoscaler = Autoscaler(cluster)
    seeds = count()
    load: partial[Any] | None = partial(random_request, prompt_tokens=1500, max_tokens=2)

    def client():
        requests = (make(next(seeds)) for make in iter(lambda: load, None))
        return [(ask(cluster.http, each).usage, each["max_tokens"]) for each in requests]

    with ThreadPoolExecutor(CLIENTS) as clients:
        running = [clients.submit(client) for _ in range(CLIENTS)]
        try:
            autoscaler.follow_until((MAX_WORKERS, 1))
            load = partial(random_request, prompt_tokens=8, max_tokens=500)
            autoscaler.follow_until((1, MAX_WORKERS))
        finally:
            load = None
    results = [result for each in running for result in each.result()]
    assert all(usage["completion_tokens"] == wanted for usage, wanted in results)
    autoscaler.follow_until((1, 1))
    assert [worker.wait() for worker in autoscaler.drained] == [0] * len(autoscaler.drained)
    assert metric(cluster.http, "requests_total", outcome="completed") == len(results)
    assert metric(cluster.http, "requests_total") == len(results)
