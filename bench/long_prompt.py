#!/usr/bin/env python3
"""Times one long prompt on prefill units of one rank and of several, with one thread for each.

The rounds alternate between the two servers. Each round has a new prompt, so no cache is hit.
"""

import argparse
import json
import random
import time
import urllib.request
from typing import Any

from servers import tandem
from timer import ROOT, processor, summary


def answer(url: str, prompt: list[int]) -> tuple[float, list[Any]]:
    """The seconds to the first token, and the answer's tokens with their log-probabilities."""
    body = {"prompt": prompt, "max_tokens": 8, "ignore_eos": True, "temperature": 0}
    body |= {"logprobs": 1, "stream": True}
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{url}/v1/completions", json.dumps(body).encode(), headers)
    start = time.monotonic()
    times, tokens = [], []
    with urllib.request.urlopen(request, timeout=600) as reply:
        for line in reply:
            if line.startswith(b"data: {"):
                times.append(time.monotonic() - start)
                tokens += json.loads(line[6:])["choices"][0]["logprobs"]["top_logprobs"]
    return times[0], tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=ROOT / "tests/data/tiny-v3")
    parser.add_argument("--tokens", type=int, default=16000)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args, flags = parser.parse_known_args()
    flags.append("--threads=1")
    pairs = []
    with (
        tandem(args.model, *flags) as one,
        tandem(args.model, *flags, f"--prefill-ranks={args.ranks}") as many,
    ):
        for seed in range(args.rounds):
            prompt = random.Random(seed).choices(range(2, 1000), k=args.tokens)
            (alone, expected), (spread, tokens) = answer(one, prompt), answer(many, prompt)
            if tokens != expected:
                raise SystemExit(f"the answers differ in round {seed}")
            pairs.append((alone, spread))
    print(f"{processor()}; {args.tokens} tokens; the answers are the same to the last bit\n")
    print(f"| first token on 1 rank, s | on {args.ranks} ranks, s | speed-up |")
    print("|---" * 3 + "|")
    cells = [summary([pair[side] for pair in pairs], 2) for side in (0, 1)]
    print(f"| {' | '.join(cells)} | {summary([one / many for one, many in pairs], 2)} |")


if __name__ == "__main__":
    main()
