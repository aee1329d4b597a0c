#!/usr/bin/env python3
"""Checks `tandem rehearse` against real runs of a mixture of experts on CPUs.

Four efficiencies are fitted to a few runs on single ranks. The rehearsal then predicts other runs,
with other lengths and arrivals, and on units of two ranks. Every rank has one thread, so this needs
two quiet cores.
"""

import argparse
import json
import math
import os
import random
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from timer import ROOT, processor

sys.path.append(str(ROOT / "tests/e2e"))
from support.cluster import FREE_PORTS
from support.process import Process, run

FITTED = ("product-efficiency", "attention-efficiency", "memory-efficiency", "kv-efficiency")
# Only the products of these peaks and the efficiencies matter. The link's rate is not fitted: it is
# that of TCP on loopback in docs/performance.md.
HARDWARE = """\
base = "cpu"
memory-gbytes = 16
memory-gbytes-per-second = 100
bf16-tflops = 0.5
cores = 1
ranks-per-node = 2
node-gbytes-per-second = 1.6
network-efficiency = 1
"""
# A shorter prompt might not hold the chat template.
MIN_PROMPT = 96
FIGURES = ("first token", "later token", "whole run")

Figures = dict[str, float]


@dataclass(frozen=True)
class Request:
    seconds: float
    input: int
    output: int = 1
    # Whether its whole blocks are those of the run's other such requests.
    shares: bool = False


@dataclass(frozen=True)
class Run:
    label: str
    requests: Sequence[Request]
    ranks: int = 1
    # For a run that the costs are fitted to: the figure that counts.
    fitted: str | None = None


def burst(count: int, tokens: int, answer: int, shares: bool = False) -> list[Request]:
    """They come a moment apart, so that chance does not decide which are in the first step."""
    return [Request(0.05 * i, tokens, answer, shares) for i in range(count)]


def fitting_runs() -> list[Run]:
    return [
        Run("a prompt of 256", [Request(0, 256)], fitted="first token"),
        Run("a prompt of 2,048", [Request(0, 2048)], fitted="first token"),
        Run("an answer", [Request(0, 96, 64)], fitted="later token"),
        Run("4 answers", burst(4, 96, 64), fitted="later token"),
        Run("4 answers after 2,100", burst(4, 2100, 48, shares=True), fitted="later token"),
    ]


def other_runs(seconds_per_token: float) -> list[Run]:
    draw = random.Random(1)

    def arrivals(count: int, busy: float, longest_answer: int) -> list[Request]:
        """Poisson arrivals that keep one rank about that busy."""
        requests, now = [], 0.0
        for _ in range(count):
            requests.append(Request(now, draw.randint(100, 700), draw.randint(1, longest_answer)))
            now += draw.expovariate(busy / (400 * seconds_per_token))
        return requests

    turn = 900 * seconds_per_token
    turns = [Request(i * turn, 600 + 520 * i, 24, shares=True) for i in range(3)]
    beside = [Request(0, 2500), *(Request((i + 1) * turn / 2, 150) for i in range(3))]
    return [
        Run("a prompt of 1,000", [Request(0, 1000, 32)]),
        Run("12 random arrivals", arrivals(12, 0.7, 40)),
        Run("3 turns of one chat", turns),
        Run("10 answers", burst(10, 128, 80)),
        Run("a prompt of 3,000", [Request(0, 3000)], ranks=2),
        Run("short prompts beside 2,500", beside, ranks=2),
        Run("12 random arrivals", arrivals(12, 1.2, 1), ranks=2),
        Run("6 answers", burst(6, 128, 80), ranks=2),
    ]


class Comparison:
    def __init__(self, model: Path, scale: float, folder: Path) -> None:
        self.model, self.scale = model, scale
        self.trace, self.hardware = folder / "trace.jsonl", folder / "cpu.toml"
        self.hardware.write_text(HARDWARE)

    def prompt(self, tokens: int) -> int:
        return max(round(tokens * self.scale), MIN_PROMPT)

    @contextmanager
    def cluster(self, ranks: int) -> Iterator[str]:
        flags = ["--device=cpu", "--threads=1", "--log-level=error", *self._layout(ranks)]
        # The process prints its log when it ends.
        with (
            redirect_stdout(sys.stderr),
            Process("up", "--model", self.model, *FREE_PORTS, *flags) as up,
        ):
            self.measure(up.ready["grpc"], Run("warm-up", [Request(0, 200, 8)] * ranks))
            yield up.ready["grpc"]

    def measure(self, server: str, load: Run) -> Figures:
        (result,) = self._report(load, "bench", f"--server={server}")["runs"]
        assert result["completed"] == len(load.requests), result["failures"]
        return figures(result, result["seconds"])

    def predict(self, load: Run, efficiencies: Sequence[float]) -> Figures:
        flags = [f"--{name}={value}" for name, value in zip(FITTED, efficiencies, strict=True)]
        flags += [f"--model={self.model}", f"--hardware={self.hardware}", "--long-tokens=0"]
        result = self._report(load, "rehearse", *flags, *self._layout(load.ranks))
        return figures(result, result["run"]["seconds"])

    def fit(self, measured: Sequence[tuple[Run, Figures]]) -> list[float]:
        """Least squares on the logarithms, by damped Gauss-Newton steps."""

        def errors(logs: np.ndarray) -> np.ndarray:
            values = list(np.exp(logs))
            return np.log(
                [
                    self.predict(each, values)[each.fitted] / real[each.fitted]
                    for each, real in measured
                    if each.fitted
                ]
            )

        logs, step = np.full(len(FITTED), math.log(0.2)), 0.05
        for _ in range(10):
            now = errors(logs)
            slopes = np.array([errors(logs + step * axis) - now for axis in np.eye(len(logs))])
            slopes /= step
            change = np.linalg.solve(slopes @ slopes.T + 1e-3 * np.eye(len(logs)), -slopes @ now)
            logs = np.clip(logs + np.clip(change, -0.7, 0.7), math.log(0.011), -1.01 * step)
        return list(np.exp(logs))

    def _layout(self, ranks: int) -> list[str]:
        return [f"--prefill-ranks={ranks}", f"--decode-ranks={ranks}", "--kv-memory=1GiB"]

    def _report(self, load: Run, command: str, *flags: str) -> Any:
        lines = []
        for number, request in enumerate(load.requests):
            tokens = self.prompt(request.input)
            own = 1000 * (number + 1)
            ids = [own + block for block in range(math.ceil(tokens / 512))]
            if request.shares:
                ids[: tokens // 512] = range(tokens // 512)
            answer = max(round(request.output * self.scale), min(request.output, 4))
            line = {"timestamp": request.seconds * 1000, "hash_ids": ids}
            lines.append(json.dumps(line | {"input_length": tokens, "output_length": answer}))
        self.trace.write_text("\n".join(lines))
        result = run(command, "--json", f"--replay={self.trace}", "--time-scale=1", *flags)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)


def figures(result: Any, seconds: float) -> Figures:
    """The mean times in ms, without those that the run does not have."""
    means = [(result[key] or {}).get("mean") for key in ("ttft_ms", "tpot_ms")]
    return {name: ms for name, ms in zip(FIGURES, [*means, seconds * 1000], strict=True) if ms}


def print_table(rows: Sequence[tuple[Run, Figures, Figures]]) -> None:
    print("| run | ranks |", " | ".join(f"{name}, ms: real, predicted" for name in FIGURES), "|")
    print("|---" * (2 + len(FIGURES)) + "|")
    for load, real, predicted in rows:
        cells = [
            f"{real[name]:,.0f}, {predicted[name]:,.0f} ({predicted[name] / real[name] - 1:+.0%})"
            if name in real
            else ""
            for name in FIGURES
        ]
        print(f"| {load.label} | {load.ranks} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, help="a mixture of experts")
    parser.add_argument("--scale", type=float, default=1, help="multiplies all lengths")
    args = parser.parse_args()
    print(f"{processor()}, load average {os.getloadavg()[0]:.2f} at the start\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        comparison = Comparison(args.model, args.scale, Path(folder))
        with comparison.cluster(1) as server:
            fitted = [(load, comparison.measure(server, load)) for load in fitting_runs()]
            short, real = fitted[0]
            seconds = real["first token"] / 1000 / comparison.prompt(short.requests[0].input)
            loads = other_runs(seconds * args.scale)
            others = [(load, comparison.measure(server, load)) for load in loads if load.ranks == 1]
        with comparison.cluster(2) as server:
            others += [(load, comparison.measure(server, load)) for load in loads if load.ranks > 1]
        values = comparison.fit(fitted)
        fitted_rows, other_rows = (
            [(load, real, comparison.predict(load, values)) for load, real in runs]
            for runs in (fitted, others)
        )
    names = ", ".join(f"{name} {value:.3f}" for name, value in zip(FITTED, values, strict=True))
    print(f"Fitted to these runs, of 0.5 TFLOPS and 100 GB/s: {names}\n")
    print_table(fitted_rows)
    print("\nOther runs:\n")
    print_table(other_rows)
    errors = [abs(guess[name] / real[name] - 1) for _, real, guess in other_rows for name in real]
    print(f"\nTheir median error is {np.median(errors):.0%}, and the largest {max(errors):.0%}.")


if __name__ == "__main__":
    main()
