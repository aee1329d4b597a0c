"""The engine's predictions for stored conversations, against those of transformers in FP32."""

import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from support.process import BUILD, ROOT

PROBE = BUILD / "tests/engine/engine_probe"
# Enough best tokens to hold the 32 that are stored.
TOP = 128
ENTRY = np.dtype([("id", "i4"), ("logprob", "f4")])
# For each position, TOP entries.
Best = NDArray[Any]


class Expected:
    """transformers' predictions for the first `conversations` of tests/data/NAME/expected.npz."""

    def __init__(self, name: str, conversations: int | None = None) -> None:
        self._stored = np.load(ROOT / "tests/data" / name / "expected.npz")
        ends = np.cumsum(self._stored["lengths"])[:conversations]
        self.prompts = [part.tolist() for part in np.split(self._stored["tokens"], ends)[:-1]]

    def engine_best(self, model: Path, kv_dtype: str, weights: str, isa: str = "auto") -> Best:
        output = subprocess.run(
            [PROBE, model, kv_dtype, str(TOP), weights, isa],
            input="\n".join(" ".join(map(str, prompt)) for prompt in self.prompts).encode(),
            stdout=subprocess.PIPE,
            check=True,
            timeout=900,
        ).stdout
        return np.frombuffer(output, ENTRY).reshape(sum(map(len, self.prompts)), TOP)

    def compare(self, best: Best) -> tuple[NDArray[Any], NDArray[Any]]:
        """For each position: whether the top token agrees, and the KL divergence.

        The divergence is over the stored tokens, and all others as one.
        """
        ids = self._stored["top_ids"][: len(best)]
        exact = np.exp(self._stored["logprobs"][: len(best)] * self._stored["unit"])
        exact /= exact.sum(-1, keepdims=True)

        chances = np.exp(best["logprob"].astype(float))
        ours = np.einsum("pij,pj->pi", ids[:, :, None] == best["id"][:, None, :], chances)
        # A stored token that is missing from our top ones counts as very unlikely, which raises
        # the divergence.
        ours = np.column_stack([ours, 1 - ours.sum(-1)]).clip(1e-12)
        return ids[:, 0] == best["id"][:, 0], (exact * np.log(exact / ours)).sum(-1)
