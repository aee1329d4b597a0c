#!/usr/bin/env python3
"""Times one long prompt on prefill units of one rank and of several, with one thread for each.

The rounds alternate between the servers, and each has a new prompt, so no cache is hit. The
machine's limit is what as many servers of one rank achieve when all read a prompt at once.
"""

import argparse
import json
import random
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import repeat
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
    rows = []
    with ExitStack() as stack, ThreadPoolExecutor(args.ranks) as threads:
        singles = [stack.enter_context(tandem(args.model, *flags)) for _ in range(args.ranks)]
        unit = stack.enter_context(tandem(args.model, *flags, f"--prefill-ranks={args.ranks}"))
        for seed in range(args.rounds):
            draw = random.Random(seed)
            prompt, other = (draw.choices(range(2, 1000), k=args.tokens) for _ in range(2))
            (alone, expected), (spread, tokens) = answer(singles[0], prompt), answer(unit, prompt)
            if tokens != expected:
                raise SystemExit(f"the answers differ in round {seed}")
            together = max(seconds for seconds, _ in threads.map(answer, singles, repeat(other)))
            rows.append((alone, spread, alone / spread, args.ranks * alone / together))
    print(f"{processor()}; {args.tokens} tokens; the answers are the same to the last bit\n")
    print(f"| first token on 1 rank, s | on {args.ranks} ranks, s | speed-up | the limit |")
    print("|---" * 4 + "|")
    print(f"| {' | '.join(summary(list(column), 2) for column in zip(*rows, strict=True))} |")


if __name__ == "__main__":
    main()
