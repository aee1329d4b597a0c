#!/usr/bin/env python3
"""Times a short question that is asked behind 100 queued documents, with default flags."""

import argparse
import json
import random
import re
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from timer import ROOT, processor, summary

DOCUMENTS = 100
QUESTION_TOKENS = 24
ANSWER_TOKENS = 16


@contextmanager
def serving(binary: Path, model: Path) -> Iterator[str]:
    command = [str(binary), "up", "--model", str(model), "--log-level=warn"]
    command += [f"--{listener}=127.0.0.1:0" for listener in ("grpc", "http", "join")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        try:
            yield "http://" + re.findall(r"http=(\S+)", server.stdout.readline())[0]
        finally:
            server.terminate()


def request(tokens: int) -> bytes:
    prompt = random.choices(range(2, 256), k=tokens)
    return json.dumps({"prompt": prompt, "max_tokens": ANSWER_TOKENS, "ignore_eos": True}).encode()


def answered_at(url: str, body: bytes) -> float:
    with urllib.request.urlopen(f"{url}/v1/completions", body) as reply:
        assert json.load(reply)["usage"]["completion_tokens"] == ANSWER_TOKENS
    return time.monotonic()


def open_requests(url: str) -> float:
    with urllib.request.urlopen(f"{url}/metrics") as reply:
        text = reply.read().decode()
    return sum(map(float, re.findall(r"^tandem_requests_(?:running|waiting) (.*)", text, re.M)))


def measure(url: str, document_tokens: int) -> tuple[float, float]:
    """The seconds until the question's whole answer, and until that of the last document."""
    bodies = [request(document_tokens) for _ in range(DOCUMENTS)]
    with ThreadPoolExecutor(DOCUMENTS) as clients:
        start = time.monotonic()
        documents = [clients.submit(answered_at, url, body) for body in bodies]
        while sum(each.done() for each in documents) + open_requests(url) < DOCUMENTS:
            time.sleep(0.01)
        asked = time.monotonic()
        question = answered_at(url, request(QUESTION_TOKENS)) - asked
        return question, max(each.result() for each in documents) - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default=ROOT / "tests/data/tiny-v3")
    parser.add_argument("--tokens", type=int, default=2000, help="the length of a document")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("binaries", type=Path, nargs="*", default=[ROOT / "build/tandem"])
    args = parser.parse_args()
    print(f"{processor()}; {DOCUMENTS} documents of {args.tokens} tokens\n")
    print("| binary | question, s | documents, s | share, % |\n|---|---|---|---|")
    for binary in args.binaries:
        with serving(binary, args.model) as url:
            answered_at(url, request(QUESTION_TOKENS))
            runs = [measure(url, args.tokens) for _ in range(args.rounds)]
        cells = [summary(times, 2) for times in zip(*runs, strict=True)]
        cells.append(summary([100 * question / documents for question, documents in runs]))
        print(f"| {binary} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
