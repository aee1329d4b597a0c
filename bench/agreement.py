#!/usr/bin/env python3
"""Compares the figures of `tandem bench` with AIPerf's. Fails if a median ratio is 5% off.

AIPerf needs a virtual environment of its own: `pip install aiperf==0.13.0`.
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from relay import Relay
from timer import ROOT, processor, summary

TOLERANCE = 0.05
# Each row has a label, the key in the report of `tandem bench`, and the key in AIPerf's.
RATES = [
    ("requests per second", "requests_per_second", "request_throughput"),
    ("output tokens per second", "output_tokens_per_second", "output_token_throughput"),
]
LATENCIES = [
    ("first token", "ttft_ms", "time_to_first_token"),
    ("per output token", "tpot_ms", "inter_token_latency"),
    ("between chunks", "chunk_gap_ms", "inter_chunk_latency"),
    ("whole request", "latency_ms", "request_latency"),
]
STATISTICS = {"mean": "avg", "p50": "p50", "p99": "p99"}

Figures = dict[str, float]


def run_aiperf(args: argparse.Namespace, url: str) -> tuple[Figures, int]:
    """Returns AIPerf's figures, and the prompts' length including the chat template."""
    with tempfile.TemporaryDirectory() as folder:
        command = [args.aiperf, "profile", "--url", url, "--model", "m", "--tokenizer", args.model]
        command += ["--endpoint-type", "chat", "--streaming", "--use-server-token-count"]
        command += ["--isl", args.input_tokens, "--osl", args.output_tokens]
        command += ["--extra-inputs", "ignore_eos:true", "--random-seed", random.getrandbits(30)]
        command += ["--concurrency", args.concurrency, "--request-count", args.requests]
        command += ["--num-dataset-entries", args.requests, "--artifact-dir", folder]
        command += ["--no-gpu-telemetry", "--no-server-metrics", "--ui", "none"]
        command += ["--zmq-ipc-path", folder, "--workers-max", 1, "--record-processors", 1]
        done = subprocess.run(
            list(map(str, command)),
            capture_output=True,
            text=True,
            env=os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"},
        )
        if done.returncode != 0:
            raise SystemExit(f"AIPerf failed:\n{done.stdout}{done.stderr}")
        found = json.loads(Path(folder, "profile_export_aiperf.json").read_text())
    assert found["request_count"]["avg"] == args.requests
    figures = {name: found[key]["avg"] for name, _, key in RATES}
    for name, _, key in LATENCIES:
        figures |= {f"{name}, {ours}, ms": found[key][its] for ours, its in STATISTICS.items()}
    return figures, round(found["input_sequence_length"]["avg"])


def run_bench(args: argparse.Namespace, url: str, input_tokens: int) -> Figures:
    command = [ROOT / "build/tandem", "bench", "--url", url, "--model", "m", "--json"]
    command += ["--input-tokens", input_tokens, "--output-tokens", args.output_tokens]
    command += ["--concurrency", args.concurrency, "--requests", args.requests, "--log-level=warn"]
    found = json.loads(subprocess.check_output(list(map(str, command))))["runs"][0]
    assert found["completed"] == args.requests
    figures = {name: found[key] for name, key, _ in RATES}
    for name, key, _ in LATENCIES:
        figures |= {f"{name}, {ours}, ms": found[key][ours] for ours in STATISTICS}
    return figures


def one_round(args: argparse.Namespace, server: str) -> tuple[Figures, Figures]:
    """Returns the figures of `tandem bench`, and then AIPerf's."""
    if args.separately:
        theirs, input_tokens = run_aiperf(args, f"http://{server}")
        return run_bench(args, f"http://{server}", input_tokens), theirs
    with Relay(server) as relay:
        theirs, input_tokens = run_aiperf(args, relay.url)
        relay.rewind()
        return run_bench(args, relay.url, input_tokens), theirs


def compare(rounds: list[tuple[Figures, Figures]]) -> bool:
    print(f"{processor()}\n\n| | tandem bench | AIPerf | ratio |\n|---|---|---|---|")
    agree = True
    for name in rounds[0][0]:
        ours, theirs = ([each[side][name] for each in rounds] for side in (0, 1))
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        medians = " | ".join(f"{statistics.median(values):.4g}" for values in (ours, theirs))
        print(f"| {name} | {medians} | {summary(ratios, 3)} |")
        agree &= abs(statistics.median(ratios) - 1) <= TOLERANCE
    return agree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="a checkpoint folder")
    parser.add_argument("--aiperf", required=True, help="the path of the program")
    parser.add_argument(
        "--separately", action="store_true", help="run the server once for each tool"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--requests", type=int, default=16)
    parser.add_argument("--concurrency", type=int, default=4)
    parser.add_argument("--input-tokens", type=int, default=64)
    parser.add_argument("--output-tokens", type=int, default=32)
    args = parser.parse_args()
    command = [str(ROOT / "build/tandem"), "up", "--model", args.model, "--served-name=m"]
    command += ["--log-level=warn", "--threads=1"]
    command += [f"--{listener}=127.0.0.1:0" for listener in ("grpc", "http", "join")]
    # Linux may divide CPU time by session. In one session, AIPerf would take the server's time.
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as server:
        assert server.stdout
        try:
            address = re.findall(r"http=(\S+)", server.stdout.readline())[0]
            rounds = []
            for number in range(1, args.rounds + 1):
                print(f"round {number} of {args.rounds}", file=sys.stderr)
                rounds.append(one_round(args, address))
        finally:
            server.terminate()
    if not compare(rounds):
        raise SystemExit(f"some figures differ by more than {TOLERANCE:.0%}")


if __name__ == "__main__":
    main()
