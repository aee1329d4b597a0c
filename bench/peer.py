"""Measures the speed of other engines (peers), in tokens per second."""

import json
import re
import shlex
import subprocess
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Llama:
    """Runs llama.cpp. Each sample starts a new process, which warms up first."""

    binaries: Path
    gguf: Path
    threads: int
    flags: list[str] = field(default_factory=lambda: ["-fa", "1"])
    name: str = "llama.cpp"

    def prefill(self, tokens: int) -> float:
        # Its own warm-up would compute the whole prompt twice.
        return self._bench("-p", f"32,{tokens}", "-n", 0, "--no-warmup")

    def decode(self, batch: int, depth: int, steps: int) -> float:
        if batch == 1:
            return self._bench("-p", 0, "-n", steps, "-d", depth)
        output = self._batched(batch, depth, steps, *self.flags, "--output-format", "jsonl")
        return float(json.loads(output)["speed_tg"])

    def _bench(self, *arguments: object) -> float:
        output = self._run("llama-bench", *self.flags, *arguments, "-r", 1, "-o", "json")
        return float(json.loads(output[output.index("[\n") :])[-1]["avg_ts"])

    def _batched(self, batch: int, depth: int, steps: int, *flags: str) -> str:
        sizes = ["-npl", batch, "-npp", depth, "-ntg", steps, "-c", batch * (depth + steps)]
        return self._run("llama-batched-bench", *sizes, *flags)

    def _run(self, program: str, *arguments: object) -> str:
        command = [self.binaries / program, "-m", self.gguf, "-t", self.threads, *arguments]
        run = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if run.returncode != 0:
            raise SystemExit(f"{program} of {self.name} failed:\n{run.stderr[-2000:]}")
        return run.stdout or run.stderr


@dataclass
class Ik(Llama):
    """Runs ik_llama.cpp, with repacked weights in huge pages."""

    flags: list[str] = field(default_factory=lambda: shlex.split("-fa 1 -rtr 1 -thp 1 -mla 3"))
    name: str = "ik_llama.cpp"

    def prefill(self, tokens: int) -> float:
        return self._bench("-p", f"32,{tokens}", "-n", 0)

    def decode(self, batch: int, depth: int, steps: int) -> float:
        if batch == 1:
            after_prompt = ["-n", 0, "-gp", f"{depth},{steps}"]
            return self._bench("-p", 0, *(after_prompt if depth else ["-n", steps]))
        table = self._batched(batch, depth, steps, "-fa", "on", "-rtr", "-thp")
        return float(re.findall(r"^\|[ \d]+\|.*", table, re.MULTILINE)[-1].split("|")[8])
