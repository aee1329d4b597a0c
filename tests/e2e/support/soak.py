"""Streams that go on while routers and workers are killed, frozen, cut off and drained."""

import random
import shutil
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from support.answers import Call, ask_at_once, metric, random_request
from support.checkpoints import edit_tensor
from support.crowd import usage
from support.network import Network
from support.process import wait_for
from support.soak_cluster import HOSTS, MODEL, Member, SoakCluster
from support.soak_faults import Faults

REQUESTS = [random_request(seed, max_tokens=20 + 10 * seed) for seed in range(24)]
CLIENTS = 12
# A request has three tries, and a fault may cost it one. So the clients finish their streams after
# every second fault, and that is also when the pages are counted.
FAULTS_IN_A_ROUND = 2
# How often each method of Faults is chosen.
WEIGHTS = {
    "kill_rank": 4,
    "freeze_rank": 4,
    "freeze_worker": 2,
    "cut_host": 4,
    "stop_step_thread": 1,
    "drain_worker": 4,
    "join_other_weights": 1,
    "freeze_router": 2,
    "cut_router": 1,
    "drain_router": 2,
}


def draw_faults(count: int, seed: int) -> list[str]:
    """The last thirtieth are SIGTERMs to all processes, which end even the lasting ones."""
    last = count // 30
    drawn = random.Random(seed).choices(list(WEIGHTS), list(WEIGHTS.values()), k=count - last)
    return drawn + ["terminate_all"] * last


@dataclass
class Report:
    streams: int = 0
    # Requests that a stopping router did not accept.
    refused: int = 0
    # By the lasting router, until the first SIGTERM to all processes.
    migrations: float = 0
    preemptions: float = 0
    faults: Counter[str] = field(default_factory=Counter)
    # For each kind of fault: the longest that a stream waited for a token, each time, in seconds.
    pauses: dict[str, list[float]] = field(default_factory=dict)
    # Resident MB of the lasting router, prefill worker and decode worker, after each round.
    memory: list[list[float]] = field(default_factory=list)


class Soak:
    def __init__(self, cluster: SoakCluster, faults: Faults, log: Callable[[str], None]) -> None:
        self._cluster, self._faults, self._log = cluster, faults, log
        cluster.heal()
        self._expected = ask_at_once(cluster.routers[0].http, REQUESTS)
        self._report = Report()
        self._lock = threading.Lock()
        self._longest_gap = 0.0
        self._fault_began = 0.0
        self._resting = False
        self._clients: list[Future[None]] = []

    def _send(self, router: Member, index: int) -> Call | None:
        """Returns None if the router is stopping, and has not accepted the request."""
        try:
            call = Call(router.http, REQUESTS[index])
            if call.reply().status == 503 and router in self._faults.stopping:
                assert b"shutting down" in call.reply().read()
                call.hang_up()
                return None
        except ConnectionError:
            if router not in self._faults.stopping:
                raise
            return None
        return call

    def _stream(self, router: Member, index: int) -> None:
        call = self._send(router, index)
        if call is None:
            with self._lock:
                self._report.refused += 1
            time.sleep(0.1)
            return
        while len(call.answer.tokens) < REQUESTS[index]["max_tokens"]:
            began = time.monotonic()
            call.read_to(len(call.answer.tokens) + 1)
            gap = time.monotonic() - max(began, self._fault_began)
            self._longest_gap = max(self._longest_gap, gap)
        assert call.finish() == self._expected[index]
        with self._lock:
            self._report.streams += 1

    def _client(self, seed: int) -> None:
        choices = random.Random(seed)
        while not self._resting:
            self._stream(choices.choice(self._cluster.routers), choices.randrange(len(REQUESTS)))

    def _await_streams(self, count: int) -> None:
        wanted = self._report.streams + count

        def done() -> bool:
            for client in self._clients:
                if client.done():
                    client.result()
            return self._report.streams >= wanted

        wait_for(done, "more streams to end")

    def _inject(self, kind: str) -> None:
        self._await_streams(CLIENTS // 2)
        self._fault_began, self._longest_gap = time.monotonic(), 0
        description = getattr(self._faults, kind)()
        self._cluster.heal()
        self._await_streams(CLIENTS // 2)
        # A unit may have broken up only now, for a fault that had seemed to be over.
        self._cluster.heal()
        self._report.faults[kind] += 1
        self._report.pauses.setdefault(kind, []).append(self._longest_gap)
        self._log(f"{self._report.faults.total()}: {kind}: {description}")

    def _round(self, pool: ThreadPoolExecutor, kinds: Sequence[str]) -> None:
        self._resting = False
        seed = CLIENTS * self._report.faults.total()
        self._clients = [pool.submit(self._client, seed + n) for n in range(CLIENTS)]
        try:
            for kind in kinds:
                self._inject(kind)
        finally:
            self._resting = True
        for client in self._clients:
            client.result()
        self._faults.stopping.clear()
        self._cluster.heal()
        self._cluster.await_idle()

    def _measure_lasting_members(self) -> None:
        lasting = [member.processes[0] for member in self._cluster.members if member.lasting]
        self._report.memory.append([usage(process, "VmRSS") / 1000 for process in lasting])
        router = self._cluster.routers[0].http
        self._report.migrations = metric(router, "request_migrations_total")
        self._report.preemptions = metric(router, "request_preemptions_total")

    def run(self, pool: ThreadPoolExecutor, kinds: Sequence[str]) -> Report:
        for first in range(0, len(kinds), FAULTS_IN_A_ROUND):
            self._round(pool, kinds[first : first + FAULTS_IN_A_ROUND])
            if not self._report.faults["terminate_all"]:
                self._measure_lasting_members()
        return self._report


def soak(
    kinds: Sequence[str], seed: int, timeouts: Mapping[str, str], log: Callable[[str], None] = print
) -> Report:
    """Fails if a stream fails or differs from an undisturbed one, or if a page is left in use.

    `kinds` are methods of Faults, and `timeouts` is the environment that sets the timeouts.
    """
    with (
        tempfile.TemporaryDirectory() as folder,
        Network(HOSTS) as network,
        network.on(0),
        ThreadPoolExecutor(CLIENTS) as pool,
        SoakCluster(network, timeouts) as cluster,
    ):
        other_weights = shutil.copytree(MODEL, Path(folder, "other"))
        edit_tensor(
            other_weights, "lm_head.weight", lambda data: np.put(data, 5000, data[5000] ^ 1)
        )
        return Soak(cluster, Faults(cluster, other_weights, seed), log).run(pool, kinds)
