#!/usr/bin/env python3
"""Times a unit's steps with and without overlap, over a link that takes as long as the compute.

Two ranks of one thread each talk over the loopback device of a network namespace of their own, and
the kernel's token bucket filter slows it. Needs `unshare`, `ip` and `tc`.

With --auto it compares decode's --overlap auto with on and off, on that link and on a fast one.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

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

# The default --max-batch and that of the DeepSeek Helm values. Each sequence verifies one draft.
AUTO_BATCHES = (64, 128)
# Steps are shorter here, since the choice is made over many of them.
AUTO_SHAPE = SHAPE | {"num_hidden_layers": 4, "hidden_size": 1024}
# The policy has made its first choice after the first round, which is reported apart.
STEPS_PER_ROUND = 14


def link_bytes() -> int:
    lines = Path("/proc/net/dev").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.split()[0] == "lo:")


def tc(action: str, *words: str) -> None:
    subprocess.run(["tc", "qdisc", action, "dev", "lo", "root", *words], check=True)


def slow_the_link(plain: Timer, work: Sequence[Any], rounds: int) -> tuple[float, float]:
    """Returns a step's seconds on the fast link, and the bytes per second of the slowed one."""
    compute = statistics.median(plain.measure(*work) for _ in range(rounds))
    before = link_bytes()
    plain.measure(*work)
    sent = link_bytes() - before
    if work[0] == "decode":
        # Subtract the bytes that filled the context, and divide by the number of steps.
        before = link_bytes()
        plain.measure(*work[:3], 2 * work[3], work[4])
        sent = (link_bytes() - before - sent) // work[3]
    rate = sent / compute
    tc("add", "tbf", "rate", f"{8 * rate:.0f}", "burst", "32k", "limit", "64m")
    return compute, rate


def measure(name: str, plain: Timer, split: Timer, rounds: int) -> str:
    work = CASES[name]
    for timer in (plain, split):
        timer.measure(*work)
    compute, rate = slow_the_link(plain, work, rounds)
    pairs = [(plain.measure(*work), split.measure(*work)) for _ in range(rounds)]
    tc("delete")
    cells = [name, f"{compute * 1e3:.0f}", f"{rate / 1e6:.0f}"]
    cells += [summary([pair[side] * 1e3 for pair in pairs], 0) for side in (0, 1)]
    return f"| {' | '.join(cells)} | {summary([off / on for off, on in pairs], 2)} |"


def open_timer(model: Path, overlap: str, *switches: str) -> Timer:
    return Timer(model, 1, "auto", "random", "ranks=2", f"overlap={overlap}", *switches)


def compare_on_and_off(model: Path, rounds: int, trace: str | None) -> None:
    plain = open_timer(model, "off")
    split = open_timer(model, "on", *([f"trace={trace}"] if trace else []))
    print(f"{processor()}; two ranks on {plain.device}\n")
    print("| step | compute, ms | link, MB/s | overlap off, ms | overlap on, ms | speed-up |")
    print("|---" * 6 + "|")
    for name in CASES:
        print(measure(name, plain, split, rounds), flush=True)


def measure_auto(model: Path, batch: int, slowed: bool, rounds: int) -> str:
    """Compares means, since a median would hide the trials."""
    timers = [open_timer(model, overlap) for overlap in ("off", "on", "auto")]
    link = "loopback"
    if slowed:
        _, rate = slow_the_link(timers[0], ("decode", batch, 120, 2, 2), 3)
        link = f"{rate / 1e6:.0f} MB/s"
    work = ("decode", batch, 120, STEPS_PER_ROUND, 2)
    first_round = [timer.measure(*work) * 1e3 for timer in timers]
    timers[2].measure("split")
    times = [[timer.measure(*work) * 1e3 for timer in timers] for _ in range(rounds)]
    split_share = timers[2].measure("split")
    if slowed:
        tc("delete")
    for timer in timers:
        timer.close()
    off, on, auto = map(statistics.mean, zip(*times, strict=True))
    cells = [str(batch), link, *(f"{each:.1f}" for each in (off, on, auto, first_round[2]))]
    return f"| {' | '.join(cells)} | {auto / min(off, on):.3f} | {split_share:.0%} |"


def compare_auto(model: Path, rounds: int) -> None:
    print(f"{processor()}; two ranks of one thread\n")
    print(
        "| sequences for each rank | link | off, ms | on, ms | auto, ms | auto's first steps, ms "
        "| auto ÷ the better | split |"
    )
    print("|---" * 8 + "|")
    for batch in AUTO_BATCHES:
        for slowed in (True, False):
            print(measure_auto(model, batch, slowed, rounds), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--choices", type=int, default=2, choices=[2, 4], help="experts per token")
    parser.add_argument("--trace", help="where to write the trace of the steps with overlap")
    parser.add_argument("--auto", action="store_true", help="time decode with --overlap auto")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.inside:
        os.execvp("unshare", ["unshare", "-rn", sys.executable, *sys.argv, "--inside"])
    subprocess.run(["ip", "link", "set", "lo", "mtu", "9000", "up"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        config = json.loads((V3_SHAPE / "config.json").read_text())
        config |= AUTO_SHAPE if args.auto else SHAPE
        config["num_experts_per_tok"] = args.choices
        config["n_routed_experts"] = 4 * args.choices
        config["n_group"] = 2 * args.choices
        config["moe_intermediate_size"] = config["hidden_size"] * 3 // 2 // args.choices
        Path(folder, "config.json").write_text(json.dumps(config))
        if args.auto:
            compare_auto(Path(folder), args.rounds)
        else:
            compare_on_and_off(Path(folder), args.rounds, args.trace)


if __name__ == "__main__":
    main()
