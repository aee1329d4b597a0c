"""Streams that go on while workers on several hosts are killed, frozen and cut off."""

import random
import signal
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from support.answers import (
    ONE_THREAD,
    Answer,
    Call,
    ask_at_once,
    await_idle,
    frozen,
    listed,
    metric,
    random_request,
)
from support.cluster import Cluster
from support.crowd import usage
from support.network import TOKEN, Network
from support.process import ROOT, Process, wait_for

REQUESTS = [random_request(seed, max_tokens=20 + 5 * seed) for seed in range(24)]
FLAGS = [*ONE_THREAD, "--mtp", 1, "--kv-memory", "8MiB", "--chunk-tokens", 64]
# By host, after the router's. The first of each pool is never killed, so that a leak would show.
POOLS = {1: "prefill", 2: "decode", 3: "prefill", 4: "decode"}
FAULTS = ["kill", "freeze", "cut"]
CLIENTS = 8


@dataclass
class Report:
    streams: int = 0
    migrations: float = 0
    # For each kill: the longest that a stream then waited for a token, in seconds.
    pauses: list[float] = field(default_factory=list)
    # Resident MB of the router and the two lasting workers, after each fault.
    memory: list[list[float]] = field(default_factory=list)


def resident_mb(process: Process) -> float:
    return usage(process, "VmRSS") / 1000


class Soak:
    def __init__(self, network: Network, cluster: Cluster, seed: int) -> None:
        self._network, self._cluster = network, cluster
        self._random = random.Random(seed)
        self._workers = {host: self._start(host) for host in POOLS}
        self._await_all()
        self._expected = ask_at_once(cluster.http, REQUESTS)
        self._report = Report()
        self._longest_gap = 0.0
        self._killed = 0.0
        self._over = False

    def _start(self, host: int) -> Process:
        with self._network.on(host):
            return self._cluster.start_worker(
                POOLS[host], "--metrics", f"{Network.address(host)}:0"
            )

    def _await_all(self) -> None:
        for worker in self._workers.values():
            wait_for(lambda w=worker: w.ready and listed(self._cluster, w), "a worker")  # type: ignore[misc]

    def _stream(self, index: int) -> Answer:
        call = Call(self._cluster.http, REQUESTS[index])
        while len(call.answer.tokens) < REQUESTS[index]["max_tokens"]:
            began = time.monotonic()
            call.read_to(len(call.answer.tokens) + 1)
            self._longest_gap = max(self._longest_gap, time.monotonic() - max(began, self._killed))
        return call.finish()

    def _client(self, seed: int) -> None:
        choices = random.Random(seed)
        while not self._over:
            index = choices.randrange(len(REQUESTS))
            assert self._stream(index) == self._expected[index]
            self._report.streams += 1

    def _inject_fault(self, fault: str) -> None:
        host = self._random.choice([3, 4] if fault == "kill" else list(POOLS))
        worker = self._workers[host]
        if fault == "kill":
            self._killed, self._longest_gap = time.monotonic(), 0
            worker.send_signal(signal.SIGKILL)
            self._await_streams(2 * CLIENTS)
            self._report.pauses.append(self._longest_gap)
            self._workers[host] = self._start(host)
            return
        with frozen(worker) if fault == "freeze" else self._network.cut_off(host):
            if self._random.random() < 0.5:
                time.sleep(self._random.uniform(0.1, 2))
            else:
                wait_for(lambda: not listed(self._cluster, worker), "the router to drop it")

    def _await_streams(self, count: int) -> None:
        wanted = self._report.streams + count

        def done() -> bool:
            for client in self._clients:
                if client.done():
                    client.result()
            return self._report.streams >= wanted

        wait_for(done, "more streams to end")

    def run(self, faults: int, streams: int) -> Report:
        with ThreadPoolExecutor(CLIENTS) as pool:
            self._clients: list[Future[None]] = [
                pool.submit(self._client, n) for n in range(CLIENTS)
            ]
            try:
                for done in range(faults):
                    self._inject_fault(FAULTS[done % len(FAULTS)])
                    self._await_all()
                    due = streams * (done + 1) // faults - self._report.streams
                    self._await_streams(max(due, 2 * CLIENTS))
                    lasting = [self._cluster.router, self._workers[1], self._workers[2]]
                    self._report.memory.append([resident_mb(each) for each in lasting])
            finally:
                self._over = True
        for client in self._clients:
            client.result()
        await_idle(self._cluster)
        self._report.migrations = metric(self._cluster.http, "request_migrations_total")
        return self._report


def soak(faults: int, streams: int, seed: int, timeouts: dict[str, str]) -> Report:
    """Fails if a stream fails or differs from an undisturbed one, or if a page is left in use.

    `timeouts` is the environment that sets the cluster's timeouts.
    """
    model, join = ROOT / "tests/data/tiny-v3", ["--join", f"{Network.address(0)}:0"]
    with (
        Network(1 + len(POOLS)) as network,
        network.on(0),
        Cluster(
            model, prefill=0, decode=0, env=TOKEN | timeouts, router_flags=join, worker_flags=FLAGS
        ) as cluster,
    ):
        return Soak(network, cluster, seed).run(faults, streams)
