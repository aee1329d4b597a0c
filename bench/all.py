#!/usr/bin/env python3
"""Prints the benchmark tables: speed against other engines, startup, router, tokenizer, scaling.

It takes about half an hour for each instruction set on two cores, which must be otherwise idle.
"""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

import accuracy
import compare
import growth
import served
import streaming
import tokenizing
from compare import Ratios
from draw_ratios import draw
from peer import Ik, Llama
from timer import V3_SHAPE

THREADS = len(os.sched_getaffinity(0))
BENCHES = "bench", "batched-bench"
# Each function prints a table. One that compares with other engines (peers) returns its ratios.
Tables = dict[str, Callable[[], Ratios | None]]


def against_peers(args: argparse.Namespace, isa: str, llama: Path, ik: Path) -> Tables:
    def engine(model: Path, weights: str, gguf: Path | None) -> Ratios:
        peers = [Llama(llama, gguf, THREADS), Ik(ik, gguf, THREADS)] if gguf else []
        return compare.report(model, weights, peers, THREADS, isa, args.rounds)

    def server() -> Ratios:
        flags = ["--weights=int8", f"--isa={isa}", f"--threads={THREADS}"]
        return served.report(args.model, flags, Llama(llama, args.q8, THREADS), args.rounds)

    return {
        f"{isa}, dense BF16": lambda: engine(args.model, "stored", args.bf16),
        f"{isa}, dense 8-bit": lambda: engine(args.model, "int8", args.q8),
        f"{isa}, V3-shape 8-bit": lambda: engine(V3_SHAPE, "int8", args.v3),
        f"{isa}, V3-shape FP8": lambda: engine(V3_SHAPE, "stored", None),
        f"{isa}, server": server,
        f"{isa}, accuracy": lambda: accuracy.report(llama, args.q8, isa),
    }


def check(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    """Checks all paths now, so that a wrong one does not fail the run half an hour later."""
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.peers and not (args.bf16 and args.q8 and args.v3):
        parser.error("--peers needs --bf16, --q8 and --v3")
    files = [args.model / "config.json", args.bf16, args.q8, args.v3]
    for _, llama, ik in args.peers:
        files.append(Path(llama, "llama-server"))
        files += [Path(at, f"llama-{name}") for at in (llama, ik) for name in BENCHES]
    if missing := [str(file) for file in files if file and not file.is_file()]:
        parser.error(f"there is no file {', '.join(missing)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, help="SmolLM2's folder")
    parser.add_argument("--bf16", type=Path, help="SmolLM2 as GGUF in BF16")
    parser.add_argument("--q8", type=Path, help="SmolLM2 as GGUF in Q8_0")
    parser.add_argument("--v3", type=Path, help="the output of v3_shape_gguf.py")
    parser.add_argument(
        "--peers",
        nargs=3,
        action="append",
        default=[],
        metavar=("ISA", "LLAMA", "IK"),
        help="tandem's --isa, and the folders of the peers' programs, built to match",
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="run only the tables with this in their title")
    parser.add_argument("--plot", type=Path, help="an SVG file to draw the ratios into")
    args = parser.parse_args()
    check(parser, args)

    tables: Tables = {}
    for isa, llama, ik in args.peers:
        tables |= against_peers(args, isa, Path(llama), Path(ik))
    tables |= {
        "start": lambda: served.report_starts(args.model, args.rounds),
        "router": lambda: streaming.report(args.rounds),
        "tokenizer": lambda: tokenizing.report(args.rounds),
        "growth": lambda: growth.report(args.rounds),
    }
    titles = [title for title in tables if args.only in title]
    if not titles:
        parser.error(f"--only matches none of: {'; '.join(tables)}")
    ratios: Ratios = {}
    for title in titles:
        print(f"\n## {title}\n", flush=True)
        ratios |= {f"{title}: {name}": row for name, row in (tables[title]() or {}).items()}
    if args.plot:
        if not ratios:
            raise SystemExit("--plot: none of these tables has ratios to a peer")
        draw(ratios, args.plot)


if __name__ == "__main__":
    main()
