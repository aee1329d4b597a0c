#!/usr/bin/env python3
"""Measures a router on one core, with gRPC streams from mock workers that run no model."""

import json
import os
import re
import resource
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import texts
from timer import ROOT, processor, summary

# What router_load prints, and "memory": how many bytes the router's peak is above its start.
Figures = dict[str, float]
SECONDS = 1.5
RATES = (20_000, 100_000, 300_000)
WHOLE_SERVICE = 2_000_000


@dataclass(frozen=True)
class LoadConfig:
    """The arguments of stand_in/main.cc, in order."""

    workers: int = 8
    clients: int = 1000
    prompt: int = 32
    answer: int = 64
    step_us: int = 10_000
    probes: int = 0


def write_model(folder: Path) -> None:
    """Writes SmolLM2's tokenizer and template, a longer context, and a text to answer with."""
    for path in texts.smollm_without_weights().glob("*.json"):
        (folder / path.name).write_bytes(path.read_bytes())
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 1 << 17}))
    (folder / "text").write_text(2 * (texts.non_latin()[:1000] + texts.prose()))


def memory(pid: int, kind: str) -> int:
    return 1024 * int(re.findall(rf"{kind}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def run_load(config: LoadConfig) -> Figures:
    """Runs a new router on the first core, and its clients and workers on the last."""
    max_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    cores = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile() as log:
        folder = Path(name)
        write_model(folder)
        serve = ["taskset", "-c", cores[0], ROOT / "build/tandem", "router", "--model", folder]
        serve += [f"--{listener}=127.0.0.1:0" for listener in ("grpc", "http", "join")]
        serve += [f"--max-queue={config.clients + 1}"]
        with subprocess.Popen(list(map(str, serve)), stdout=subprocess.PIPE, stderr=log) as router:
            assert router.stdout
            try:
                ready = dict(re.findall(r"(\w+)=(\S+)", router.stdout.readline().decode()))
                # Reset the peak, which so far comes from loading the tokenizer.
                Path(f"/proc/{router.pid}/clear_refs").write_text("5")
                before = memory(router.pid, "VmRSS")
                load = ["taskset", "-c", cores[-1], ROOT / "build/bench/router_load", folder]
                load += [folder / "text", router.pid, ready["grpc"], ready["join"]]
                load += vars(config).values()
                figures = json.loads(subprocess.check_output(list(map(str, load)), timeout=300))
                return dict(figures, memory=memory(router.pid, "VmHWM") - before)
            finally:
                router.kill()


def stream_at(rate: int) -> Figures:
    steps = rate / LoadConfig.clients
    config = LoadConfig(answer=1 + round(SECONDS * steps), step_us=round(1e6 / steps), probes=25)
    return run_load(config) | {"tokens": config.clients * (config.answer - 1)}


def in_ms(name: str) -> Callable[[Figures], float]:
    return lambda run: 1e3 * run[name]


ROWS: list[tuple[str, int, Callable[[Figures], float]]] = [
    ("thousand tokens a second, by the clock", 0, lambda r: r["tokens"] / r["streaming"] / 1e3),
    ("the same, by the router's CPU time", 0, lambda r: r["tokens"] / r["streaming_cpu"] / 1e3),
    ("tokens in a message", 2, lambda r: r["tokens"] / r["messages"]),
    ("µs of CPU time for a message", 1, lambda r: 1e6 * r["streaming_cpu"] / r["messages"]),
    ("a token's delay, median, ms", 1, in_ms("delay_p50")),
    ("a token's delay, 99th percentile, ms", 1, in_ms("delay_p99")),
    ("first token beside the streams, median, ms", 2, in_ms("loaded_first_p50")),
    ("first token before the streams, median, ms", 2, in_ms("idle_first_p50")),
    (
        "µs of CPU time to connect and begin",
        0,
        lambda r: 1e6 * r["admitting_cpu"] / LoadConfig.clients,
    ),
]


def report(rounds: int) -> None:
    columns = list(zip(*([stream_at(rate) for rate in RATES] for _ in range(rounds)), strict=True))
    print(f"| tokens a second from the workers | {' | '.join(f'{rate:,}' for rate in RATES)} |")
    print("|---" * (1 + len(RATES)) + "|")
    for name, digits, figure in ROWS:
        cells = [summary([figure(run) for run in runs], digits) for runs in columns]
        print(f"| {name} | {' | '.join(cells)} |")
    cores = [
        statistics.median(WHOLE_SERVICE * run["streaming_cpu"] / run["tokens"] for run in runs)
        for runs in columns
    ]
    print(f"| cores for 2 million tokens a second | {' | '.join(f'{n:.0f}' for n in cores)} |")


if __name__ == "__main__":
    print(f"{processor()}\n")
    report(5)
