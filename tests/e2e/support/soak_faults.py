"""The faults of the soak. Each one ends by itself, and leaves the restarts to SoakCluster.heal."""

import random
import signal
import time
from collections.abc import Callable
from pathlib import Path

from support.answers import frozen
from support.process import Process, wait_for
from support.soak_cluster import Member, SoakCluster
from support.threads import step_thread_stopped


def _await_exit(*members: Member) -> list[int]:
    return [process.wait() for member in members for process in member.processes]


class Faults:
    """Each public method is one kind of fault. It picks its victim, and returns a description."""

    def __init__(self, cluster: SoakCluster, other_weights: Path, seed: int) -> None:
        self._cluster, self._other_weights = cluster, other_weights
        self._random = random.Random(seed)
        # The routers that have had SIGTERM, and so may refuse new requests.
        self.stopping: set[Member] = set()

    def _mortal_rank(self) -> tuple[Member, Process]:
        worker = self._random.choice([each for each in self._cluster.workers if not each.lasting])
        return worker, self._random.choice(worker.processes)

    def _last(self, noticed: Callable[[], bool]) -> str:
        """Waits either briefly, or until the rest of the cluster has noticed the fault."""
        if self._random.random() < 0.5:
            time.sleep(self._random.uniform(0.1, 1.5))
            return "briefly"
        wait_for(noticed, "the fault to be noticed")
        return "until it was noticed"

    def _evicted(self, worker: Member, router: Member) -> Callable[[], bool]:
        name = worker.processes[0].ready["id"]
        return lambda: name not in self._cluster.listed(router)

    def kill_rank(self) -> str:
        worker, rank = self._mortal_rank()
        rank.kill()
        _await_exit(worker)
        return str(worker)

    def freeze_rank(self) -> str:
        worker = self._random.choice(self._cluster.workers)
        rank = self._random.randrange(len(worker.processes))
        with frozen(worker.processes[rank]):
            how_long = self._last(self._evicted(worker, self._cluster.routers[0]))
        return f"rank {rank} of {worker}, {how_long}"

    def freeze_worker(self) -> str:
        worker = self._random.choice(self._cluster.workers)
        with frozen(*worker.processes):
            return f"{worker}, {self._last(self._evicted(worker, self._cluster.routers[0]))}"

    def cut_host(self) -> str:
        worker = self._random.choice(self._cluster.workers)
        host = self._random.choice(worker.hosts)
        with self._cluster.network.cut_off(host):
            return f"host {host}, {self._last(self._evicted(worker, self._cluster.routers[0]))}"

    def stop_step_thread(self) -> str:
        worker, rank = self._mortal_rank()
        with step_thread_stopped(rank.pid):
            assert 0 not in _await_exit(worker)
        return str(worker)

    def drain_worker(self) -> str:
        worker, rank = self._mortal_rank()
        rank.send_signal(signal.SIGTERM)
        assert set(_await_exit(worker)) == {0}
        return str(worker)

    def join_other_weights(self) -> str:
        impostor = Member(self._random.choice(["prefill", "decode"]), [6])
        self._cluster.start(impostor, self._other_weights)
        assert _await_exit(impostor) == [1]
        assert "weights" in impostor.processes[0].stderr.splitlines()[-1]
        return str(impostor)

    def _silence(self) -> str:
        # The longer time is beyond the default timeouts of both the routers and the workers.
        seconds = self._random.choice([self._random.uniform(0.1, 1.5), self._random.uniform(5, 8)])
        time.sleep(seconds)
        return f"for {seconds:.1f} s"

    def freeze_router(self) -> str:
        router = self._random.choice(self._cluster.routers)
        with frozen(*router.processes):
            return f"{router}, {self._silence()}"

    def cut_router(self) -> str:
        with self._cluster.network.cut_off(1):
            return self._silence()

    def _terminate(self, members: list[Member]) -> None:
        self.stopping |= set(members)
        processes = [process for member in members for process in member.processes]
        self._random.shuffle(processes)
        for process in processes:
            process.send_signal(signal.SIGTERM)
        assert set(_await_exit(*members)) == {0}

    def drain_router(self) -> str:
        self._terminate(self._cluster.routers[1:])
        return str(self._cluster.routers[1])

    def terminate_all(self) -> str:
        self._terminate(self._cluster.members)
        return "every process"
