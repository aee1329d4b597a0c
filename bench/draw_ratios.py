"""Plots tandem's speed relative to other engines."""

import statistics
from pathlib import Path

from compare import Ratios
from matplotlib.figure import Figure


def draw(ratios: Ratios, output: Path) -> None:
    """Draws a bar from 1 to each row's median, and a line from its minimum to its maximum.

    The scale is logarithmic. The suffix of `output` chooses the format, such as SVG.
    """
    figure = Figure(figsize=(11, 0.6 + 0.25 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    for y, samples in enumerate(ratios.values()):
        median = statistics.median(samples)
        axes.barh(y, median - 1, left=1, color="#7fb2e5")
        axes.hlines(y, min(samples), max(samples), color="black", linewidth=1)
        axes.text(1.02 * max(*samples, 1), y, f"{median:.2f}×", va="center")
    axes.set_yticks(range(len(ratios)), list(ratios), parse_math=False)
    axes.set_ylim(len(ratios) - 0.5, -0.5)
    axes.set_xscale("log", base=2)
    everything = [1.0, *(ratio for samples in ratios.values() for ratio in samples)]
    axes.set_xlim(min(0.5, *everything), 1.3 * max(everything))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_axisbelow(True)
    axes.grid(axis="x", color="#ddd")
    figure.savefig(output)
