#!/usr/bin/env python3
"""Compares the tokenizer with the `tokenizers` library, by CPU time on one thread."""

import os
import subprocess
import time
from pathlib import Path

import texts
from timer import ROOT, processor, summary
from tokenizers import Tokenizer

PROMPT_CHARACTERS = 2000


def ours(model: Path, prompts: list[str]) -> tuple[float, list[list[int]]]:
    command = [ROOT / "build/bench/encode_timer", model]
    output = subprocess.check_output(command, input="\0".join(prompts).encode())
    seconds, *lines = output.splitlines()
    return float(seconds), [list(map(int, line.split())) for line in lines]


def theirs(tokenizer: Tokenizer, prompts: list[str]) -> tuple[float, list[list[int]]]:
    """Times the library's fastest call, which keeps no offsets, without building Python lists."""
    start = time.process_time()
    encodings = tokenizer.encode_batch_fast(prompts, add_special_tokens=False)
    return time.process_time() - start, [each.ids for each in encodings]


def row(model: Path, text: str, rounds: int) -> str:
    prompts = [text[i : i + PROMPT_CHARACTERS] for i in range(0, len(text), PROMPT_CHARACTERS)]
    megabytes = len(text.encode()) / 1e6
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    # Warm up the library's word cache.
    theirs(tokenizer, prompts)
    samples = []
    for _ in range(rounds):
        (own, ids), (peer, expected) = ours(model, prompts), theirs(tokenizer, prompts)
        assert ids == expected
        samples.append((megabytes / own, megabytes / peer, peer / own))
    return " | ".join(summary(column) for column in zip(*samples, strict=True))


def report(rounds: int) -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    models = {"SmolLM2": texts.smollm_without_weights(), "tiny-v3": ROOT / "tests/data/tiny-v3"}
    kinds = {"prose": texts.prose(), "code": texts.code(), "non-Latin": texts.non_latin()}
    print("| vocabulary | text | tandem, MB/s | `tokenizers`, MB/s | ratio |\n" + "|---" * 5 + "|")
    for name, model in models.items():
        for kind, text in kinds.items():
            print(f"| {name} | {kind} | {row(model, text, rounds)} |", flush=True)


if __name__ == "__main__":
    print(f"{processor()}\n")
    report(5)
