#!/usr/bin/env python3
"""Times a unit's steps with and without overlap, over a link that takes as long as the compute.

Two ranks of one thread each talk over the loopback device of a network namespace of their own, and
the kernel's token bucket filter slows it. Needs `unshare`, `ip` and `tc`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timer import V3_SHAPE, Timer, processor, summary

# These keep V3's proportions, with a twentieth of a layer's FLOPs.
SHAPE = {
    "num_hidden_layers": 12,
    "hidden_size": 2048,
    "num_attention_heads": 16,
    "q_lora_rank": 512,
}
CASES = {
    "prefill, 512 tokens for each rank": ("prefill", 512),
    "decode, 128 sequences with a draft for each rank": ("decode", 128, 120, 2, 2),
}


def link_bytes() -> int:
    lines = Path("/proc/net/dev").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.split()[0] == "lo:")


def tc(action: str, *words: str) -> None:
    subprocess.run(["tc", "qdisc", action, "dev", "lo", "root", *words], check=True)


def measure(name: str, plain: Timer, split: Timer, rounds: int) -> str:
    work = CASES[name]
    for timer in (plain, split):
        timer.measure(*work)
    compute = statistics.median(plain.measure(*work) for _ in range(rounds))
    before = link_bytes()
    plain.measure(*work)
    sent = link_bytes() - before
    if work[0] == "decode":
        # Subtract the bytes that filled the context, and divide by the number of steps.
        before = link_bytes()
        plain.measure(*work[:3], 2 * int(work[3]), work[4])
        sent = (link_bytes() - before - sent) // int(work[3])
    rate = sent / compute
    tc("add", "tbf", "rate", f"{8 * rate:.0f}", "burst", "32k", "limit", "64m")
    pairs = [(plain.measure(*work), split.measure(*work)) for _ in range(rounds)]
    tc("delete")
    cells = [name, f"{compute * 1e3:.0f}", f"{rate / 1e6:.0f}"]
    cells += [summary([pair[side] * 1e3 for pair in pairs], 0) for side in (0, 1)]
    return f"| {' | '.join(cells)} | {summary([off / on for off, on in pairs], 2)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--choices", type=int, default=2, choices=[2, 4], help="experts per token")
    parser.add_argument("--trace", help="where to write the trace of the steps with overlap")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.inside:
        os.execvp("unshare", ["unshare", "-rn", sys.executable, *sys.argv, "--inside"])
    subprocess.run(["ip", "link", "set", "lo", "mtu", "9000", "up"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        config = json.loads((V3_SHAPE / "config.json").read_text()) | SHAPE
        config["num_experts_per_tok"] = args.choices
        config["n_routed_experts"] = 4 * args.choices
        config["n_group"] = 2 * args.choices
        config["moe_intermediate_size"] = 3072 // args.choices
        Path(folder, "config.json").write_text(json.dumps(config))
        trace = [f"trace={args.trace}"] if args.trace else []
        plain = Timer(Path(folder), 1, "auto", "random", "ranks=2")
        split = Timer(Path(folder), 1, "auto", "random", "ranks=2", "overlap", *trace)
    print(f"{processor()}; two ranks on {plain.device}\n")
    print("| step | compute, ms | link, MB/s | overlap off, ms | overlap on, ms | speed-up |")
    print("|---" * 6 + "|")
    for name in CASES:
        print(measure(name, plain, split, args.rounds), flush=True)


if __name__ == "__main__":
    main()
