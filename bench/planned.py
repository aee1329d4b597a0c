#!/usr/bin/env python3
"""Compares `tandem plan --hardware local` with `tandem bench` against `tandem up`, in pairs.

A plan gives each pool a machine of its own, so each load here keeps just one pool busy.
"""

import argparse
import json
import os
import re
import subprocess
from dataclasses import dataclass
from typing import Any

from timer import ROOT, processor, summary

TANDEM = str(ROOT / "build/tandem")


@dataclass(frozen=True)
class Load:
    label: str
    clients: int
    input: int
    output: int

    def planned(self, model: str) -> float:
        flags = [f"--model={model}", "--chunk-tokens=512", f"--max-batch={self.clients}"]
        pool = "prefill" if self.output == 1 else "decode"
        return float(self._report("plan", *flags)[pool]["full_tokens_per_second_per_node"])

    def measured(self, server: str) -> float:
        flags = [
            f"--server={server}",
            f"--concurrency={self.clients}",
            f"--requests={self.clients}",
        ]
        (run,) = self._report("bench", *flags)["runs"]
        if self.output == 1:
            return float(run["input_tokens_per_second"])
        # The time per output token leaves out the wait for prefill.
        return float(self.clients * 1000 / run["tpot_ms"]["mean"])

    def _report(self, command: str, *flags: str) -> Any:
        lengths = [f"--input-tokens={self.input}", f"--output-tokens={self.output}"]
        result = subprocess.run(
            [TANDEM, command, "--json", *lengths, *flags], stdout=subprocess.PIPE, check=True
        )
        return json.loads(result.stdout)


LOADS = [
    Load("prefill of 512", clients=1, input=512, output=1),
    Load("prefill of 2,048", clients=1, input=2048, output=1),
    Load("decode, 1 client", clients=1, input=40, output=128),
    Load("decode, 16 clients", clients=16, input=40, output=256),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    command = [TANDEM, "up", "--model", args.model, "--log-level=warn", "--device=cpu"]
    command += [f"--{listener}=127.0.0.1:0" for listener in ("grpc", "http", "join")]
    print(f"{processor()}, load average {os.getloadavg()[0]:.2f} at the start\n")
    print("| tokens per second | plan | bench | plan ÷ bench |\n|---|---|---|---|", flush=True)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        try:
            address = re.findall(r"grpc=(\S+)", server.stdout.readline())[0]
            for load in LOADS:
                pairs = [
                    (load.planned(args.model), load.measured(address)) for _ in range(args.rounds)
                ]
                cells = [summary(side, digits=0) for side in zip(*pairs, strict=True)]
                cells.append(summary([plan / bench for plan, bench in pairs], digits=2))
                print(f"| {load.label} | {' | '.join(cells)} |", flush=True)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
