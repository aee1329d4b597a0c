#!/usr/bin/env python3
"""Prints how far SmolLM2's predictions are from transformers' in FP32, with 8-bit weights."""

import argparse
import json
import os
import sys
import urllib.request
from pathlib import Path

import numpy as np
import servers
from peer import Llama
from timer import ROOT

sys.path.append(str(ROOT / "tests/e2e"))
from support import predictions
from support.checkpoints import download_smollm

# The three long conversations are left out, since llama-server needs a request per position.
EXPECTED = predictions.Expected("smollm2", conversations=17)


def llama_best(url: str) -> predictions.Best:
    rows = []
    for prompt in EXPECTED.prompts:
        for end in range(1, len(prompt) + 1):
            # Force a token: llama-server gives no probabilities if it samples half a character.
            body = {"prompt": prompt[:end], "n_predict": 1, "n_probs": predictions.TOP}
            body |= {"temperature": 0, "logit_bias": [[1000, 1000]]}
            with urllib.request.urlopen(f"{url}/completion", json.dumps(body).encode()) as reply:
                best = json.load(reply)["completion_probabilities"][0]["top_logprobs"]
            rows.append([(each["id"], each["logprob"]) for each in best])
    return np.array(rows, predictions.ENTRY)


def report(llama: Path, gguf: Path, isa: str) -> None:
    with servers.llama(Llama(llama, gguf, len(os.sched_getaffinity(0))), 1, 2048) as url:
        theirs = llama_best(url)
    print("| | positions | same top token | mean KL |\n|---|---|---|---|")
    ours = EXPECTED.engine_best(download_smollm(), "bf16", "int8", isa)
    for name, best in [("tandem, `--weights int8`", ours), ("llama.cpp, Q8_0", theirs)]:
        agrees, divergence = EXPECTED.compare(best)
        print(f"| {name} | {len(agrees):,} | {agrees.mean():.2%} | {divergence.mean():.4f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama", type=Path, required=True, help="the folder of llama-server")
    parser.add_argument("--gguf", type=Path, required=True, help="SmolLM2 in Q8_0")
    parser.add_argument("--isa", default="auto")
    report(**vars(parser.parse_args()))
