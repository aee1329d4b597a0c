"""The format of expected.npz, for the scripts in tests/data that make such files with transformers.

A file holds conversations as tokens, and at each position the log-probabilities of the 32 most
likely next tokens and of all others as one.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch

TOP = 32
# Log-probabilities are stored as integer multiples of this.
UNIT = -1 / 1024


def logprobs(model: Any, tokens: list[int]) -> torch.Tensor:
    return model(torch.tensor([tokens])).logits[0].double().log_softmax(-1)


def write_predictions(path: Path, model: Any, conversations: list[list[int]]) -> None:
    ids, values = [], []
    for tokens in conversations:
        rows = logprobs(model, tokens)
        top = rows.topk(TOP)
        rest = rows.scatter(-1, top.indices, -torch.inf).logsumexp(-1, keepdim=True)
        ids.append(top.indices)
        values.append((torch.cat([top.values, rest], -1) / UNIT).round().clamp(max=65535))
    np.savez_compressed(
        path,
        lengths=[len(tokens) for tokens in conversations],
        tokens=np.concatenate(conversations).astype(np.uint16),
        top_ids=torch.cat(ids).numpy().astype(np.uint16),
        logprobs=torch.cat(values).numpy().astype(np.uint16),
        unit=UNIT,
    )
