"""The soak's cluster: two routers, and workers of one and of several ranks, on several hosts."""

import json
import urllib.request
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from support.answers import ONE_THREAD, await_rank_metric
from support.network import TOKEN, Network
from support.process import ROOT, TIMEOUT, Process, wait_for

MODEL = ROOT / "tests/data/tiny-v3"
HOSTS = 7
WORKER_FLAGS = (*ONE_THREAD, "--mtp", 1, "--kv-memory", "4MiB", "--chunk-tokens", 64)
REBALANCING = ("--redundant-experts", 4, "--rebalance-steps", 200, "--ranks-per-node", 1)


@dataclass(eq=False)
class Member:
    """A router, or a worker with one rank on each of its hosts."""

    command: str
    hosts: list[int]
    flags: tuple[object, ...] = ()
    # A lasting member is only frozen and cut off, so that a slow leak of memory would show in it.
    lasting: bool = False
    processes: list[Process] = field(default_factory=list)

    @property
    def http(self) -> str:
        return f"{Network.address(self.hosts[0])}:8000"

    def __str__(self) -> str:
        return f"{self.command} on hosts {self.hosts}"


class SoakCluster:
    """Use it on host 0 of a network with HOSTS hosts. Leaving its `with` block kills it."""

    def __init__(self, network: Network, timeouts: Mapping[str, str]) -> None:
        self.network = network
        self._env = TOKEN | dict(timeouts)
        self._stack = ExitStack()
        self.routers = [Member("router", [0], lasting=True), Member("router", [1])]
        # The two units share hosts, so KV goes over both shm and tcp, and one cut hits both pools.
        self.workers = [
            Member("prefill", [2], lasting=True),
            Member("decode", [3], lasting=True),
            Member("prefill", [4, 5], REBALANCING),
            Member("decode", [4, 5, 6], REBALANCING),
            # This worker holds 256 tokens, so about half of the requests do not fit it.
            Member("decode", [6], ("--kv-memory", "700KiB")),
        ]
        self.members = self.routers + self.workers

    def start(self, member: Member, model: Path = MODEL) -> None:
        """Starts all of a member's processes, without waiting for them."""
        member.processes = []
        for rank, host in enumerate(member.hosts):
            flags = self._flags(member, rank)
            with self.network.on(host):
                process = Process(member.command, "--model", model, *flags, env=self._env)
            member.processes.append(self._stack.enter_context(process))

    def _flags(self, member: Member, rank: int) -> list[object]:
        address = Network.address(member.hosts[rank])
        if member.command == "router":
            return ["--http", member.http, "--join", f"{address}:50052", "--insecure-api"]
        joins = ",".join(f"{Network.address(each.hosts[0])}:50052" for each in self.routers)
        flags = [*WORKER_FLAGS, *member.flags, "--router", joins, "--metrics", f"{address}:0"]
        if len(member.hosts) > 1:
            leader = f"{Network.address(member.hosts[0])}:{7000 + self.workers.index(member)}"
            flags += ["--ranks", len(member.hosts), "--rank", rank, "--leader", leader]
        return flags

    def listed(self, router: Member) -> dict[str, dict[str, Any]]:
        """The workers in a router's /status, by id."""
        with urllib.request.urlopen(f"http://{router.http}/status", timeout=TIMEOUT) as reply:
            return {worker["id"]: worker for worker in json.load(reply)["workers"]}

    def heal(self) -> None:
        """Does a supervisor's job, until all members run and both routers list all workers."""
        wait_for(self._heal_once, "the cluster to be whole")

    def _heal_once(self) -> bool:
        for member in self.members:
            if not any(process.running for process in member.processes):
                self.start(member)
        processes = [process for member in self.members for process in member.processes]
        if not all(process.running and process.stdout for process in processes):
            return False
        ids = {worker.processes[0].ready["id"] for worker in self.workers}
        return all(set(self.listed(router)) == ids for router in self.routers)

    def await_idle(self) -> None:
        """Waits until no rank and no router reports a request or a KV page in use."""
        for process in (process for worker in self.workers for process in worker.processes):
            for name in ("requests_running", "requests_waiting", "kv_pages_used"):
                await_rank_metric(process, name, 0)

        def idle() -> bool:
            workers = [each for router in self.routers for each in self.listed(router).values()]
            return not any(each["requests"] or each["kv_pages_used"] for each in workers)

        wait_for(idle, "the routers to see idle workers")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
