#!/usr/bin/env python3
"""Benchmarks `tandem up` and llama-server over HTTP, in paired rounds."""

import argparse
import json
import os
import re
import statistics
import time
import urllib.request
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import loads
import servers
from compare import Ratios
from peer import Llama
from timer import processor, summary


def smallest_batch(peer: Llama) -> int:
    """Returns the smallest step (so the shortest stalls) that finishes a long prompt in time."""
    for batch in 8, 16, 32, 64, 128, 256, 512:
        with servers.llama(peer, 5, 2048, batch) as url:
            if loads.one_period(url)[1] <= loads.PERIOD:
                break
    return batch


def best_rate(peer: Llama) -> tuple[float, int, tuple[float, float]]:
    """Returns the peer's highest rate, its slot count then, and the TTFT and TPOT limits."""
    with servers.llama(peer, 1, 768) as url:
        alone = [servers.complete(url, 512, 128) for _ in range(5)]
        first = statistics.median(each.ttft for each in alone)
        gap = statistics.median(each.tpot for each in alone)
        limits = 5 * first, 2 * gap
        rate, best = loads.highest_rate(url, 0.5 / (first + 128 * gap), *limits), 1
    for slots in 2, 4, 16:
        with servers.llama(peer, slots, 768) as url:
            if loads.keeps_up(url, rate * loads.RATE_STEP, *limits):
                higher = loads.highest_rate(url, rate * loads.RATE_STEP**2, *limits)
                rate, best = max(higher, rate * loads.RATE_STEP), slots
    return rate, best, limits


def report(model: Path | str, flags: list[str], peer: Llama | None, rounds: int) -> Ratios:
    """Prints a table. llama-server is started for each load, with the settings that suit it."""
    ratios: Ratios = {}

    def peer_with(*settings: int) -> AbstractContextManager[str | None]:
        if not peer:
            return nullcontext()
        return servers.llama(peer, *settings)

    def row(name: str, ours: list[float], theirs: list[float], digits: int, lower: bool) -> None:
        cells = [summary(ours, digits), "", ""]
        if theirs:
            ratios[name] = [b / a if lower else a / b for a, b in zip(ours, theirs, strict=True)]
            cells[1:] = summary(theirs, digits), summary(ratios[name], 2)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)

    def paired(
        name: str, load: Callable[[str], float], *settings: int, lower: bool = False
    ) -> None:
        with peer_with(*settings) as other:
            urls = [url, other] if other else [url]
            for each in urls:
                servers.complete(each, 32, 4)
            samples = [[load(each) for each in urls] for _ in range(rounds)]
        row(name, [s[0] for s in samples], [s[1] for s in samples if other], 0, lower)

    print(f"{processor()}\n\n| | tandem | llama-server | ratio |\n|---|---|---|---|")
    with servers.tandem(model, *flags) as url:
        paired("tokens per second, 1 client", lambda at: loads.tokens_per_second(at, 1), 1, 256)
        paired("the same, 32 clients", lambda at: loads.tokens_per_second(at, 32), 32, 256)
        batch = smallest_batch(peer) if peer else 0
        name = f"longest gap, ms (`-b {batch}`)" if peer else "longest gap, ms"
        paired(name, lambda at: 1000 * loads.one_period(at)[0], 5, 2048, batch, lower=True)
        if peer:
            theirs, slots, limits = best_rate(peer)
            own = servers.complete(url, 512, 128)
            ours = loads.highest_rate(url, 1 / (own.times[-1] - own.start), *limits)
            within = f"{limits[0]:.1f} s and {1000 * limits[1]:.0f} ms"
            row(f"requests per second within {within} (`-np {slots}`)", [ours], [theirs], 2, False)
    return ratios


def report_start(model: Path | str, flags: list[str], rounds: int) -> None:
    """Prints the time from start to ready, and the memory of both workers together after it."""
    seconds, megabytes = [], []
    for _ in range(rounds):
        start = time.monotonic()
        with servers.tandem(model, *flags) as url:
            seconds.append(time.monotonic() - start)
            servers.complete(url, 32, 4)
            with urllib.request.urlopen(f"{url}/status") as reply:
                pids = [worker["pid"] for worker in json.load(reply)["workers"]]
            texts = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids]
            megabytes.append(sum(int(re.findall(r"Pss: +(\d+)", t)[0]) * 1024e-6 for t in texts))
    print(f"| {' '.join(flags) or 'default'} | {summary(seconds, 2)} | {summary(megabytes, 0)} |")


def report_starts(model: Path | str, rounds: int) -> None:
    print("| flags | seconds to ready | both workers' memory, MB |\n|---|---|---|")
    for flags in [], ["--share-weights=off"], ["--weights=int8"]:
        report_start(model, flags, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--weights", choices=["stored", "int8"], default="stored")
    parser.add_argument("--gguf", type=Path, help="the same model for llama-server")
    parser.add_argument("--llama", type=Path, help="the folder of llama-server")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if args.llama and not args.gguf:
        parser.error("--llama needs --gguf")
    threads = len(os.sched_getaffinity(0))
    peer = Llama(args.llama, args.gguf, threads) if args.llama else None
    report(args.model, [f"--weights={args.weights}", f"--threads={threads}"], peer, args.rounds)
    print()
    report_starts(args.model, args.rounds)


if __name__ == "__main__":
    main()
