#!/usr/bin/env python3
"""Times the first token after a shared prefix: on a miss, from memory, and from a cold disk."""

import argparse
import json
import os
import random
import re
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from timer import ROOT, processor, summary

PREFIX_TOKENS = 4000
QUESTION_TOKENS = 32


@contextmanager
def serving(model: str, folder: Path) -> Iterator[str]:
    command = [str(ROOT / "build/tandem"), "up", "--model", model, "--log-level=warn"]
    command += [f"--disk-cache={folder}"]
    command += [f"--{listener}=127.0.0.1:0" for listener in ("grpc", "http", "join")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        try:
            yield "http://" + re.findall(r"http=(\S+)", server.stdout.readline())[0]
        finally:
            server.terminate()


def first_token_ms(url: str, prefix: list[int], hit: bool) -> float:
    body = {
        "prompt": prefix + random.choices(range(256), k=QUESTION_TOKENS),
        "max_tokens": 8,
        "ignore_eos": True,
        # With logprobs, a token that is only part of a character gets an event too.
        "logprobs": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    start = time.monotonic()
    with urllib.request.urlopen(f"{url}/v1/completions", json.dumps(body).encode()) as reply:
        reply.readline()
        seconds = time.monotonic() - start
        cached = int(re.findall(rb'"cached_tokens": ?(\d+)', reply.read())[0])
    assert cached == (PREFIX_TOKENS // 64 * 64 if hit else 0), cached
    return 1000 * seconds


def evict(folder: Path) -> None:
    """Takes the entries out of the system's page cache, so that they come from the disk."""
    for path in folder.rglob("*.kv"):
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def reading_ms(folder: Path) -> float:
    evict(folder)
    start = time.monotonic()
    for path in folder.rglob("*.kv"):
        path.read_bytes()
    return 1000 * (time.monotonic() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--folder", default=ROOT / "build", help="a folder on the disk to measure")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    times: dict[str, list[float]] = {"miss": [], "memory hit": [], "disk hit": []}
    reading = []
    for _ in range(args.rounds):
        prefix = random.choices(range(256), k=PREFIX_TOKENS)
        with tempfile.TemporaryDirectory(dir=args.folder) as name:
            with serving(args.model, Path(name)) as url:
                times["miss"].append(first_token_ms(url, prefix, hit=False))
                times["memory hit"].append(first_token_ms(url, prefix, hit=True))
            reading.append(reading_ms(Path(name)))
            evict(Path(name))
            with serving(args.model, Path(name)) as url:
                times["disk hit"].append(first_token_ms(url, prefix, hit=True))
    print(f"{processor()}\n\n| | first token, ms | sooner |\n|---|---|---|")
    for case, values in times.items():
        print(f"| {case} | {summary(values)} | {median(times['miss']) / median(values):.1f}× |")
    print(f"\nReading the entries one by one takes {summary(reading)} ms.")


if __name__ == "__main__":
    main()
