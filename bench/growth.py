#!/usr/bin/env python3
"""Measures how the overhead of the router and the workers grows with ten times the load."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from streaming import LoadConfig, run_load
from timer import ROOT, processor, summary

# Returns the CPU seconds and the bytes of memory for a multiple of the base load.
Measure = Callable[[int], tuple[float, float]]


def router(usual: LoadConfig, grown: list[str], times: int) -> tuple[float, float]:
    run = run_load(replace(usual, **{name: times * getattr(usual, name) for name in grown}))
    return run["admitting_cpu"] + run["streaming_cpu"], run["memory"]


def workers(grown: list[str], times: int, **changes: int) -> tuple[float, float]:
    """The settings are the arguments of worker_load.cc, in order."""
    usual = {"workers": 1, "clients": 128, "prompt": 512, "shared": 0, "answer": 128, "waves": 8}
    config = {key: n * (times if key in grown else 1) for key, n in (usual | changes).items()}
    command = [str(ROOT / "build/bench/worker_load"), *map(str, config.values())]
    run = json.loads(subprocess.check_output(command))
    return run["cpu"], run["memory"]


# The steps are slow enough that each token gets a message of its own.
FEW_TOKENS = LoadConfig(workers=4, clients=400, prompt=256, answer=4, step_us=200_000)
CASES: dict[str, Measure] = {
    "router: prompts of 4,000 tokens": partial(
        router, LoadConfig(workers=4, clients=50, prompt=4000, answer=4), ["prompt"]
    ),
    "router: 400 clients": partial(router, FEW_TOKENS, ["clients"]),
    "router: 2 × 20 workers, with 400 clients": partial(
        router, replace(FEW_TOKENS, workers=20), ["workers", "clients"]
    ),
    "workers: prompts of 4,000 tokens": partial(workers, ["prompt"], prompt=4000, waves=2),
    "workers: the same, all but 2% shared": partial(
        workers, ["prompt", "shared"], prompt=4000, shared=3920, waves=2
    ),
    "workers: 128 clients": partial(workers, ["clients"]),
    "workers: 4 decode workers, with 128 clients": partial(
        workers, ["workers", "clients"], workers=4
    ),
}


def report(rounds: int) -> None:
    print("| the usual work | CPU, ms | with 10× | growth | memory, MB | with 10× | growth |")
    print("|---" * 7 + "|")
    for name, measure in CASES.items():
        runs = [(measure(1), measure(10)) for _ in range(rounds)]
        cells = []
        for index, unit, digits in ((0, 1e-3, 0), (1, 1e6, 1)):
            pairs = [(usual[index] / unit, grown[index] / unit) for usual, grown in runs]
            cells += [summary(column, digits) for column in zip(*pairs, strict=True)]
            cells.append(summary([grown / usual for usual, grown in pairs]))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    print(f"{processor()}\n")
    report(5)
