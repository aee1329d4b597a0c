"""Writes rounding.json: how far transformers itself strays from expected.npz in coarser formats.

Rounding can tip a router's choice, so a mixture of experts strays much further than a dense model.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from make import MODEL
from transformers import AutoModelForCausalLM

HERE = Path(__file__).resolve().parent
linear = torch.nn.functional.linear


def round_to_8_bits(values: Any) -> Any:
    """Each 32 values share a scale in FP16, as in llama.cpp's Q8_0."""
    blocks = values.reshape(*values.shape[:-1], -1, 32)
    scales = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-20) / 127
    return ((blocks / scales).round() * scales.half().float()).reshape(values.shape)


def linear_in_8_bits(inputs: Any, weight: Any, bias: Any = None) -> Any:
    is_router = len(weight) == 32
    if is_router:
        return linear(inputs, weight, bias)
    return linear(round_to_8_bits(inputs), round_to_8_bits(weight), bias)


def linear_with_fp32_sums(inputs: Any, weight: Any, bias: Any = None) -> Any:
    return linear(inputs.float(), weight.float(), bias).to(inputs.dtype)


@torch.no_grad()
def distance(dtype: Any, gemm: Callable[..., Any]) -> dict[str, float]:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype, experts_implementation="eager")
    stored = np.load(HERE / "expected.npz")
    prompts = np.split(stored["tokens"], np.cumsum(stored["lengths"])[:-1])
    with mock.patch("torch.nn.functional.linear", gemm):
        logits = torch.cat([model(torch.tensor([each.tolist()])).logits[0] for each in prompts])
    ids = torch.tensor(stored["top_ids"].astype(np.int64))
    exact = np.exp(stored["logprobs"] * stored["unit"])
    exact /= exact.sum(-1, keepdims=True)
    chances = logits.double().softmax(-1).gather(1, ids).numpy()
    chances = np.column_stack([chances, 1 - chances.sum(-1)]).clip(1e-12)
    return {
        "agreement": round((logits.argmax(-1) == ids[:, 0]).double().mean().item(), 4),
        "divergence": round(float((exact * np.log(exact / chances)).sum(-1).mean()), 4),
    }


if __name__ == "__main__":
    results = {
        "fp32": distance(torch.float32, linear),
        "bf16": distance(torch.bfloat16, linear_with_fp32_sums),
        "int8": distance(torch.float32, linear_in_8_bits),
    }
    (HERE / "rounding.json").write_text(json.dumps(results) + "\n")
