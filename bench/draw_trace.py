#!/usr/bin/env python3
"""Plots a few layers of one rank from a --trace file, and prints the plot as SVG."""

import argparse
import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

# A span is coloured by its micro-batch, unless it is a wait.
COLOURS = {"A": "#7fb2e5", "B": "#f2b279", "wait": "#e4e4e4"}
# A label needs about this fraction of the plot's width for each of its characters.
CHARACTER_WIDTH = 0.007


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--skip", type=int, default=0, help="layers of the trace to leave out")
    parser.add_argument("--layers", type=int, default=2, help="layers to draw")
    args = parser.parse_args()
    events = json.loads(args.trace.read_text())
    spans = [each for each in events if each["ph"] == "X" and each["pid"] == 1]
    starts = [each["ts"] for each in spans if each["name"] == "attention A"]
    if not 0 <= args.skip < args.skip + args.layers < len(starts):
        parser.error(
            f"--skip and --layers must pick from the trace's {max(len(starts) - 1, 0)} whole layers"
        )
    # The trace's times are in microseconds, and the plot's in milliseconds.
    begin, end = starts[args.skip], starts[args.skip + args.layers]
    duration = (end - begin) / 1e3

    figure = Figure(figsize=(12, 1.6), layout="constrained")
    axes = figure.subplots()
    for span in spans:
        left = max(span["ts"] - begin, 0) / 1e3
        width = min((span["ts"] + span["dur"] - begin) / 1e3, duration) - left
        if width <= 0:
            continue
        stage, micro_batch = span["name"].split()
        colour = COLOURS.get(stage, COLOURS[micro_batch])
        axes.barh(span["tid"], width, left=left, color=colour, edgecolor="white")
        if width / duration > CHARACTER_WIDTH * len(span["name"]):
            axes.text(left + width / 2, span["tid"], span["name"], ha="center", va="center")
    axes.set_yticks([1, 2], ["compute", "all-to-all"])
    axes.set(xlim=(0, duration), ylim=(2.5, 0.5), xlabel="ms")
    figure.savefig(sys.stdout.buffer, format="svg")


if __name__ == "__main__":
    main()
