"""Measures what heavy schemas cost a decode worker, and its other clients.

    PYTHONPATH=tests/e2e build/venv/bin/python bench/heavy_schemas.py

Each case starts tiny-v3 with a cap on each worker's memory, and with one plain stream running.
"""

import contextlib
import io
import threading
import time
import urllib.error
from collections.abc import Callable
from typing import Any

from support.answers import ONE_THREAD, Call, ask, await_rank_metric, endless_request
from support.cluster import Cluster
from support.crowd import cap_memory, usage
from support.front_end import TINY_V3
from support.heavy_schemas import alike, guided, recursive, slow_to_compile

CAP_MIB = 2048


def complete(cluster: Cluster, request: dict[str, Any]) -> str:
    start = time.monotonic()
    try:
        outcome = f"{cluster.post('/v1/completions', request)['usage']['completion_tokens']} tokens"
    except urllib.error.HTTPError as error:
        outcome = f"status {error.code}"
    return f"{outcome} after {time.monotonic() - start:.2f} s"


def many_choices(cluster: Cluster) -> str:
    return complete(cluster, guided(cluster, alike(250), {"a": 100}, n=60, max_tokens=200))


def nesting(cluster: Cluster) -> str:
    return complete(cluster, guided(cluster, recursive(40), {"[": 100}, max_tokens=3000))


def hang_up(cluster: Cluster) -> str:
    calls = [Call(cluster.http, guided(cluster, slow_to_compile(i), {})) for i in range(5)]
    await_rank_metric(cluster.decode[0], "requests_running", 6)
    for call in calls:
        call.hang_up()
    return complete(cluster, guided(cluster, {"type": "object"}, {"}": 100}, max_tokens=9))


CASES: dict[str, Callable[[Cluster], str]] = {
    "250 branches that begin alike, `n` 60": many_choices,
    "40 recursive branches": nesting,
    "a JSON request after five heavy ones that hang up": hang_up,
}


def measure(case: Callable[[Cluster], str]) -> str:
    with Cluster(TINY_V3, worker_flags=ONE_THREAD) as cluster:
        ask(cluster.http, guided(cluster, {"const": 0}, {}))
        for worker in cluster.prefill + cluster.decode:
            cap_memory(worker, CAP_MIB)
        before = usage(cluster.decode[0], "VmHWM") / 1024
        other = Call(cluster.http, endless_request(0))
        other.read_to(1)
        pauses: list[float] = []
        done = threading.Event()

        def read() -> None:
            while not done.is_set():
                start = time.monotonic()
                other.read_to(len(other.answer.tokens) + 1)
                pauses.append(time.monotonic() - start)

        reader = threading.Thread(target=read)
        reader.start()
        try:
            outcome = case(cluster)
        finally:
            done.set()
            reader.join()
        other.hang_up()
        peak = usage(cluster.decode[0], "VmHWM") / 1024
    progress = f"{len(other.answer.tokens)} | {1e3 * max(pauses):,.0f}"
    return f"{outcome} | {before:.0f} to {peak:.0f} | {progress}"


def main() -> None:
    print("| case | outcome | decode's peak, MiB | other stream's tokens | its longest pause, ms |")
    print("|---|---|---|---|---|")
    for name, case in CASES.items():
        # The processes print their logs as they end.
        with contextlib.redirect_stdout(io.StringIO()):
            cells = measure(case)
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
