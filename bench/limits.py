#!/usr/bin/env python3
"""Measures what one greedy client costs a server, which runs under a cap on its memory."""

import contextlib
import io
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from timer import ROOT, processor

sys.path.append(str(ROOT / "tests/e2e"))
from support.crowd import GRPC_OPENINGS, HTTP_OPENINGS, cap_memory, cpu_seconds, crowd
from support.front_end import FrontEnd, ask
from support.heavy_requests import (
    HEAVY_SCHEMA,
    LARGE_REQUESTS,
    LargeRequest,
    bulk_cluster,
    json_answer_for_another_client,
)

CAP_MIB = 2048
# Returns a description of the outcome, the peak growth in bytes, and the seconds for which another
# client waited at most.
Row = Callable[[], tuple[str, int, float]]


def beside_health_checks(front_end: FrontEnd, load: Callable[[], str]) -> tuple[str, int, float]:
    growth = cap_memory(front_end.router, CAP_MIB)
    slowest = 0.0
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(load)
        while not outcome.done():
            began = time.monotonic()
            front_end.get("/health")
            slowest = max(slowest, time.monotonic() - began)
            time.sleep(0.02)
    return outcome.result(), growth(), slowest


def large_reply(request: LargeRequest) -> tuple[str, int, float]:
    with bulk_cluster() as (front_end, workers):
        request.warm_up(front_end, workers)
        return beside_health_checks(
            front_end, lambda: f"a reply of {len(request.reply(front_end)) / 2**20:.1f} MiB"
        )


def idle_connections(port: str, openings: list[bytes]) -> tuple[str, int, float]:
    def hold() -> str:
        with crowd(getattr(front_end, port), openings, 1000):
            time.sleep(2)
        return "held for 2 s"

    with FrontEnd(prefill=0, decode=0) as front_end:
        return beside_health_checks(front_end, hold)


def abandoned_schemas(count: int) -> tuple[str, int, float]:
    with bulk_cluster() as (front_end, _):
        growth = cap_memory(front_end.router, CAP_MIB)
        connections = [front_end.send("/v1/chat/completions", HEAVY_SCHEMA) for _ in range(count)]
        time.sleep(0.05)
        for connection in connections:
            connection.close()
        began, before = time.monotonic(), cpu_seconds(front_end.router)
        json_answer_for_another_client(front_end)
        wait = time.monotonic() - began
        time.sleep(3)
        spent = cpu_seconds(front_end.router) - before
        return f"{spent:.2f} s of CPU time after it left", growth(), wait


def refused_tokenize(body: Callable[[], object]) -> tuple[str, int, float]:
    data = body()
    with FrontEnd(prefill=0, decode=0) as front_end:
        return beside_health_checks(
            front_end, lambda: front_end.refusal("/tokenize", data) and "400"
        )


def many_values() -> object:
    return ask("a", chat_template_kwargs={"x": [dict.fromkeys("abcdefghi", "")] * 200_000})


ROWS: dict[str, Row] = {
    **{name: partial(large_reply, request) for name, request in LARGE_REQUESTS.items()},
    "/tokenize, 31 MB of one letter": partial(
        refused_tokenize, lambda: {"prompt": "a" * 31_000_000}
    ),
    "/tokenize, 2,000,000 JSON values": partial(refused_tokenize, many_values),
    "20 heavy schemas, and a hang-up": partial(abandoned_schemas, 20),
    "1,000 idle or slow connections to --http": partial(idle_connections, "http", HTTP_OPENINGS),
    "the same to --grpc": partial(idle_connections, "grpc", GRPC_OPENINGS),
    "the same to --join": partial(idle_connections, "join", GRPC_OPENINGS),
}


def report(words: list[str]) -> None:
    """Prints the rows whose names have one of `words`, or else all."""
    print("| one client's load | outcome | peak growth, MiB | another client's longest wait, ms |")
    print("|---" * 4 + "|")
    for name, row in ROWS.items():
        if words and not any(word in name for word in words):
            continue
        # The processes' logs are printed when they end.
        with contextlib.redirect_stdout(io.StringIO()):
            outcome, growth, wait = row()
        print(f"| {name} | {outcome} | {growth / 2**20:.1f} | {1e3 * wait:.0f} |", flush=True)


if __name__ == "__main__":
    print(f"{processor()}\n")
    report(sys.argv[1:])
