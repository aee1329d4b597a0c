"""Drives step_timer, and summarizes samples."""

import re
import statistics
import subprocess
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
V3_SHAPE = ROOT / "bench/v3-shape"


class Timer:
    """A step_timer process with one loaded model. It ends on `close`, or with this process."""

    def __init__(self, model: Path, threads: int, isa: str, *switches: str) -> None:
        command = [str(ROOT / "build/bench/step_timer"), str(model), str(threads), isa, *switches]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.device = self._read()

    def measure(self, *words: object) -> float:
        print(*words, file=self._process.stdin, flush=True)
        return float(self._read())

    def close(self) -> None:
        self._process.communicate()

    def _read(self) -> str:
        assert self._process.stdout
        line = self._process.stdout.readline()
        if not line:
            raise SystemExit("step_timer failed")
        return line.strip()


def processor() -> str:
    info = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    return f"{info['model name']} (family {info['cpu family']}, model {info['model']})"


def summary(samples: Sequence[float], digits: int = 1) -> str:
    """Formats the median, with the minimum and the maximum in brackets."""
    low, middle, high = min(samples), statistics.median(samples), max(samples)
    if len(samples) == 1:
        return f"{middle:.{digits}f}"
    return f"{middle:.{digits}f} ({low:.{digits}f}–{high:.{digits}f})"
