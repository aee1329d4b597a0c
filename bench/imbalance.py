#!/usr/bin/env python3
"""Measures how evenly a unit's experts share real text, before and after rebalancing."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

import texts
from timer import ROOT

sys.path.append(str(ROOT / "tests/e2e"))
from support.answers import ask, metric
from support.cluster import FREE_PORTS
from support.process import Process
from support.units import unit_metric, workers

# The imbalance is measured over this many steps, and a rebalance begins after each such window.
WINDOW = 100
# A prompt of this length is one step of about 35 tokens.
PROMPT_CHARACTERS = 120


def report(model: Path, ranks: int, redundant: int, windows: int) -> None:
    flags = ["--prefill-ranks", ranks, "--redundant-experts", redundant]
    flags += ["--rebalance-steps", WINDOW, "--prefix-cache", "off", "--log-level", "error"]
    text = texts.prose()
    prompts = (text[at : at + PROMPT_CHARACTERS] for at in range(0, len(text), PROMPT_CHARACTERS))
    rows = []
    # The process prints its log when it ends.
    with redirect_stdout(sys.stderr), Process("up", "--model", model, *FREE_PORTS, *flags) as up:
        http = up.ready["http"]
        rank_0 = workers(up)["prefill"]["metrics"][0]
        for window in range(1, windows + 1):
            # One step more than a window, since the step after a window publishes its figure.
            for _ in range(WINDOW + (window == 1)):
                ask(http, {"prompt": next(prompts), "max_tokens": 1})
            imbalance = metric(rank_0, "rank_expert_imbalance_ratio")
            moved = unit_metric(up, "prefill", "rebalanced_slots_total")
            rows.append(f"| {window} | {imbalance:.3f} | {moved:.0f} |")
        rows += ["", "| source | MB read | GB/s |", "|---|---|---|"]
        for source in ("peer", "checkpoint"):
            read = unit_metric(up, "prefill", "rebalance_read_bytes_total", source=source)
            seconds = unit_metric(up, "prefill", "rebalance_read_seconds_total", source=source)
            rate = f"{read / seconds / 1e9:.2f}" if seconds else "-"
            rows.append(f"| {source} | {read / 1e6:.0f} | {rate} |")
    print("| window | busiest rank ÷ mean | slots moved so far |", "|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, help="a mixture of experts")
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--redundant", type=int, default=4)
    parser.add_argument("--windows", type=int, default=4)
    report(**vars(parser.parse_args()))
