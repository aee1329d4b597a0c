"""Units of several ranks, under `tandem up` or started one by one."""

import json
import socket
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from support.answers import metric
from support.cluster import Cluster
from support.process import TIMEOUT, Process


@contextmanager
def held_port() -> Iterator[str]:
    """A loopback address that a leader can listen on, and that the system hands to nobody else."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def add_ranks(cluster: Cluster, pool: str, ranks: int, *flags: object) -> list[Process]:
    """Adds one worker of this many ranks, and returns their processes."""
    if ranks == 1:
        return [cluster.add_worker(pool, *flags)]
    with held_port() as leader:
        unit = [*flags, "--ranks", ranks, "--leader", leader]
        others = [cluster.start_worker(pool, *unit, "--rank", rank) for rank in range(1, ranks)]
        return [cluster.add_worker(pool, *unit), *others]


def workers(up: Process) -> dict[str, dict[str, Any]]:
    """The workers in /status, keyed by pool. Each pool must have at most one."""
    with urllib.request.urlopen(f"http://{up.ready['http']}/status", timeout=TIMEOUT) as reply:
        return {worker["pool"]: worker for worker in json.load(reply)["workers"]}


def unit_metric(up: Process, pool: str, name: str, **labels: str) -> float:
    """The sum of a metric over the ranks of the pool's unit."""
    return sum(metric(each, f"rank_{name}", **labels) for each in workers(up)[pool]["metrics"])


def rank_pids(up: Process, pool: str) -> list[int]:
    """The process ids of the pool's ranks, in rank order."""
    found = {}
    for pid in Path(f"/proc/{up.pid}/task/{up.pid}/children").read_text().split():
        words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
        if pool in words:
            found[next(int(word[7:]) for word in words if word.startswith("--rank="))] = int(pid)
    return [found[rank] for rank in sorted(found)]
