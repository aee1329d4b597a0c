"""Predictions for SmolLM2's stored conversations, against those of transformers in FP32."""

import subprocess
from typing import Any

import numpy as np
from numpy.typing import NDArray

from support.checkpoints import download_smollm
from support.process import BUILD, ROOT

PROBE = BUILD / "tests/engine/engine_probe"
STORED = ROOT / "tests/data/smollm2/expected.npz"
# Enough best tokens to hold the 32 that are stored.
TOP = 128
ENTRY = np.dtype([("id", "i4"), ("logprob", "f4")])
# For each position, TOP entries.
Best = NDArray[Any]


def prompts(conversations: int) -> list[list[int]]:
    stored = np.load(STORED)
    ends = np.cumsum(stored["lengths"])[:conversations]
    return [prompt.tolist() for prompt in np.split(stored["tokens"], ends)[:-1]]


def engine_best(conversations: int, kv_dtype: str, weights: str, isa: str = "auto") -> Best:
    output = subprocess.run(
        [PROBE, download_smollm(), kv_dtype, str(TOP), weights, isa],
        input="\n".join(" ".join(map(str, prompt)) for prompt in prompts(conversations)).encode(),
        stdout=subprocess.PIPE,
        check=True,
        timeout=900,
    ).stdout
    return np.frombuffer(output, ENTRY).reshape(sum(map(len, prompts(conversations))), TOP)


def compare(best: Best) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each position: whether the top token agrees, and the KL divergence.

    The divergence is over the stored tokens, and all others as one.
    """
    stored = np.load(STORED)
    ids = stored["top_ids"][: len(best)]
    exact = np.exp(stored["logprobs"][: len(best)] * stored["unit"])
    exact /= exact.sum(-1, keepdims=True)

    chances = np.exp(best["logprob"].astype(float))
    ours = np.einsum("pij,pj->pi", ids[:, :, None] == best["id"][:, None, :], chances)
    # A stored token that is missing from our top ones counts as very unlikely, which raises the KL.
    ours = np.column_stack([ours, 1 - ours.sum(-1)]).clip(1e-12)
    return ids[:, 0] == best["id"][:, 0], (exact * np.log(exact / ours)).sum(-1)
