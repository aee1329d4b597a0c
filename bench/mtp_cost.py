#!/usr/bin/env python3
"""Measures what drafting and verifying cost at V3's shapes, and projects that to all of V3.

With only 8 experts, every token uses all of them, so a verification step reads no extra expert.
With 32, the draft token adds 6 experts on average. The difference gives the cost of one expert.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from timer import V3_SHAPE, Timer, processor, summary

CONFIG = json.loads((V3_SHAPE / "config.json").read_text())
LAYERS, TOP_K = CONFIG["num_hidden_layers"], CONFIG["num_experts_per_tok"]
# The published model. Its first three layers are dense, and as large as nine experts.
V3_LAYERS, V3_MOE_LAYERS, V3_EXPERTS, V3_VOCABULARY, V3_ACCEPTANCE = 61, 58, 256, 129280, 0.85


def extra_experts(experts: int) -> float:
    """Returns how many more experts a second token needs, on average, with uniform routing."""
    return float(TOP_K * (1 - TOP_K / experts))


def speed_up(plain: float, verify: float, wide: float, draft: float, bandwidth: float) -> float:
    expert = (wide - verify) / LAYERS / extra_experts(CONFIG["n_routed_experts"])
    head = 2 * (V3_VOCABULARY - CONFIG["vocab_size"]) * CONFIG["hidden_size"] / bandwidth
    without = plain / LAYERS * V3_LAYERS + head
    verifying = verify / LAYERS * V3_LAYERS + V3_MOE_LAYERS * extra_experts(V3_EXPERTS) * expert
    return float((1 + V3_ACCEPTANCE) * without / (verifying + head + draft + head))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--isa", default="auto")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        few = CONFIG | {"n_routed_experts": TOP_K, "n_group": 1, "topk_group": 1}
        (Path(folder) / "config.json").write_text(json.dumps(few))
        narrow = Timer(Path(folder), args.threads, args.isa, "random", "mtp")
    wide = Timer(V3_SHAPE, args.threads, args.isa, "random")

    print(f"{processor()}; {narrow.device}\n")
    print(
        "| context | read, GB/s | plain step, ms | verify ÷ plain, same experts "
        "| verify ÷ plain, 32 experts | draft, ms | projected: 61 layers | if no extra experts |\n"
        + "|---" * 8
        + "|"
    )
    for depth in (256, 8192):
        runs = [(narrow, "decode", 1), (narrow, "decode", 2), (wide, "decode", 2)]
        runs.append((narrow, "draft", 2))
        rounds = [
            [timer.measure(what, 1, depth, 12, tokens) for timer, what, tokens in runs]
            + [narrow.measure("bandwidth")]
            for _ in range(args.rounds)
        ]
        plain, verify, extra, draft, bandwidth = map(statistics.median, zip(*rounds, strict=True))
        cells = [
            str(depth),
            summary([each[4] / 1e9 for each in rounds], 0),
            summary([each[0] * 1e3 for each in rounds]),
            summary([each[1] / each[0] for each in rounds], 2),
            summary([each[2] / each[0] for each in rounds], 2),
            summary([each[3] * 1e3 for each in rounds]),
            f"{speed_up(plain, verify, extra, draft, bandwidth):.2f}×",
            f"{speed_up(plain, verify, verify, draft, bandwidth):.2f}×",
        ]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
