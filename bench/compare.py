#!/usr/bin/env python3
"""Measures tandem's engine, other engines (peers) and the machine's roofline in paired rounds."""

import argparse
import shlex
import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from peer import Ik, Llama
from timer import V3_SHAPE, Timer, processor, summary
from work import Work

# For each row of a table, the ratios of its rounds.
Ratios = dict[str, list[float]]


@dataclass(frozen=True)
class Case:
    name: str
    prompt: int = 0
    batch: int = 1
    depth: int = 0
    steps: int = 0
    # If a peer of this name is present, no other peer runs the case.
    only: str = ""
    # Peers run the case only once, because they take minutes to fill the context.
    once: bool = False

    def ours(self, timer: Timer) -> float:
        if self.prompt:
            return self.prompt / timer.measure("prefill", self.prompt)
        return self.batch / timer.measure("decode", self.batch, self.depth, self.steps, 1)

    def theirs(self, peer: Llama) -> float:
        if self.prompt:
            return peer.prefill(self.prompt)
        return peer.decode(self.batch, self.depth, self.steps)

    def utilization(self, work: Work, speed: float, bandwidth: float, peak: float) -> str:
        """Returns the speed as a fraction of the roofline limit that applies."""
        if self.prompt:
            return f"{work.prefill_flops(self.prompt) * speed / self.prompt / peak:.0%} of peak"
        context, steps = self.depth + self.steps // 2, speed / self.batch
        compute = work.decode_flops(self.batch, context) * steps / peak
        memory = work.decode_bytes(self.batch, context) * steps / bandwidth
        return f"{compute:.0%} of peak" if compute > memory else f"{memory:.0%} of bandwidth"


DENSE = [
    Case("prefill of 512", prompt=512),
    Case("prefill of 4,096", prompt=4096),
    Case("decode, batch 1", steps=64),
    Case("decode, batch 32", batch=32, depth=8, steps=16),
]
V3 = [
    Case("prefill of 512", prompt=512),
    Case("decode, batch 1", steps=16),
    Case("decode, batch 1 at 8K", depth=8192, steps=48, only=Ik.name, once=True),
    # ik_llama.cpp gives all sequences the same token, and so the same experts.
    Case("decode, batch 16", batch=16, depth=2, steps=4, only=Llama.name),
]


def report(
    model: Path, weights: str, peers: list[Llama], threads: int, isa: str, rounds: int
) -> Ratios:
    """Prints a table. Each ratio is relative to the peer with the higher median."""
    work = Work.of(model, int8=weights == "int8")
    cases = (V3 if peers else V3[:2]) if model == V3_SHAPE else DENSE
    timer = Timer(model, threads, isa, weights, *(["random"] if model == V3_SHAPE else []))
    cases[0].ours(timer)  # The peers warm up too.

    bandwidths, peaks = [], []
    ours = defaultdict(list)
    theirs: dict[Case, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for done in range(rounds):
        print(f"round {done + 1} of {rounds}", file=sys.stderr)
        bandwidths.append(timer.measure("bandwidth"))
        peaks.append(timer.measure("peak", work.weights))
        for case in cases:
            for peer in [each for each in peers if each.name == case.only] or peers:
                if not case.once or done == rounds // 2:
                    theirs[case][peer.name].append(case.theirs(peer))
            ours[case].append(case.ours(timer))
    timer.close()

    print(f"{processor()}; {timer.device}; {work.weights} weights")
    print(f"read bandwidth {summary([each / 1e9 for each in bandwidths])} GB/s")
    print(f"multiply-add peak {summary([each / 1e9 for each in peaks], 0)} G operations a second\n")
    names = [peer.name for peer in peers]
    print(f"| {' | '.join(['tokens per second', 'tandem', *names, 'ratio', 'limit'])} |")
    print("|---" * (4 + len(peers)) + "|")
    limits = statistics.median(bandwidths), statistics.median(peaks)
    ratios = {}
    for case in cases:
        best = max(theirs[case].values(), key=statistics.median, default=[])
        if best:
            ratios[case.name] = [each / best[i % len(best)] for i, each in enumerate(ours[case])]
        cells = [ours[case], *(theirs[case][name] for name in names)]
        texts = [summary(cell, int(min(cell) < 100)) if cell else "" for cell in cells]
        texts.append(summary(ratios[case.name], 2) if best else "")
        texts.append(case.utilization(work, statistics.median(ours[case]), *limits))
        print(f"| {case.name} | {' | '.join(texts)} |", flush=True)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default=V3_SHAPE, help="a dense BF16 checkpoint")
    parser.add_argument("--weights", choices=["stored", "int8"], default="stored")
    parser.add_argument("--gguf", type=Path, help="the same model for the peers")
    parser.add_argument("--llama", type=Path, help="the folder of llama.cpp's llama-bench")
    parser.add_argument("--llama-flags", default="-fa 1", help="(default: %(default)s)")
    parser.add_argument("--ik", type=Path, help="the folder of ik_llama.cpp's llama-bench")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--isa", default="auto")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if (args.llama or args.ik) and not args.gguf:
        parser.error("a peer needs --gguf")
    peers: list[Llama] = []
    if args.llama:
        peers.append(Llama(args.llama, args.gguf, args.threads, shlex.split(args.llama_flags)))
    if args.ik:
        peers.append(Ik(args.ik, args.gguf, args.threads))
    report(args.model, args.weights, peers, args.threads, args.isa, args.rounds)


if __name__ == "__main__":
    main()
