"""Writes the checkpoints of models.py, and in expected/ what transformers makes of them in FP32.

Each case also records how far transformers strays from that when it computes in BF16, with BF16
and with FP8 KV. The tests take their tolerances from those two figures.

Name cases on the command line to write only those and their checkpoints.
"""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import models
import torch
from transformers import DynamicCache

HERE = Path(__file__).parent
# The last SCORED positions are compared, each by its TOP most likely tokens.
SCORED = 200
TOP = 4


@dataclass(frozen=True)
class Case:
    model: str
    length: int = SCORED
    # Keys that replace those of config.json.
    changes: dict[str, Any] = field(default_factory=dict)


LINEAR = {"rope_type": "linear", "factor": 4.0, "rope_theta": 500}
QWEN_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
# As in DeepSeek-R1-0528-Qwen3-8B, where it cancels YaRN's gain of 1 + 0.1 ln(4).
ATTN_FACTOR = QWEN_YARN | {"attn_factor": 0.8782488562869419, "rope_theta": 1e6}
V2_GROUPS = {"topk_method": "group_limited_greedy", "n_group": 4, "topk_group": 2}
CASES = {
    "llama3": Case("llama3", 300),
    "llama_linear": Case("llama3", changes={"rope_parameters": LINEAR}),
    "qwen2": Case("qwen2"),
    "qwen2_yarn": Case("qwen2", changes={"rope_scaling": QWEN_YARN}),
    "qwen3": Case("qwen3"),
    "qwen3_attn_factor": Case("qwen3", changes={"rope_parameters": ATTN_FACTOR}),
    "qwen3_moe": Case("qwen3-moe"),
    "qwen3_moe_fp8": Case("qwen3-moe-fp8"),
    "qwen3_moe_mixed": Case("qwen3-moe-mixed"),
    "granitemoe": Case("granitemoe"),
    "granitemoe_fp8": Case("granitemoe-fp8"),
    "v2_lite": Case("v2-lite"),
    "v2_lite_long": Case("v2-lite", 4400),
    "v2_groups": Case(
        "v2-lite", changes=V2_GROUPS | {"num_experts_per_tok": 4, "routed_scaling_factor": 3.0}
    ),
    "kimi_k2": Case("kimi-k2"),
    "kimi_k2_long": Case("kimi-k2", 4400),
    # RoPE pairs halves, and epsilon is large enough to show in the norms that must not use it.
    "kimi_k2_unusual": Case("kimi-k2", changes={"rope_interleave": False, "rms_norm_eps": 0.3}),
}


def through_fp8(values: torch.Tensor, group: int) -> torch.Tensor:
    """With FlashMLA's scales, which are powers of two."""
    groups = values.float().unflatten(-1, (-1, group))
    scales = (groups.abs().amax(-1, keepdim=True) / 448).log2().ceil().exp2()
    rounded = (groups / scales).to(torch.float8_e4m3fn).float() * scales
    return rounded.flatten(-2).to(values.dtype)


class Fp8Cache(DynamicCache):
    """One scale for each head and token; for a latent, one for each 128 values, and RoPE as is."""

    def update(self, keys: torch.Tensor, values: torch.Tensor, *rest: Any, **named: Any) -> Any:
        width = keys.shape[-1]
        if width == 512:
            return super().update(through_fp8(keys, 128), values, *rest, **named)
        assert width == values.shape[-1], "transformers no longer caches the latent"
        return super().update(through_fp8(keys, width), through_fp8(values, width), *rest, **named)


def logprobs(model: Any, tokens: torch.Tensor, cache: DynamicCache) -> torch.Tensor:
    logits = model(tokens[None], cache=cache, logits_to_keep=SCORED).logits
    return logits[0].double().log_softmax(-1)


def expect(case: Case) -> dict[str, Any]:
    torch.manual_seed(case.length)
    exact = models.read(HERE / case.model, case.changes, torch.float32)
    rounded = models.read(HERE / case.model, case.changes, torch.bfloat16)
    tokens = torch.randint(exact.config.vocab_size, (case.length,))
    top = logprobs(exact, tokens, DynamicCache()).topk(TOP)

    def error(cache: DynamicCache) -> float:
        errors = logprobs(rounded, tokens, cache).gather(-1, top.indices) - top.values
        return round(float(errors.abs().mean()), 5)

    return {
        "model": case.model,
        "changes": case.changes,
        "rounding_error": {"bf16": error(DynamicCache()), "fp8": error(Fp8Cache())},
        "frequencies": exact.model.rotary_emb.inv_freq.tolist(),
        "magnitude": exact.model.rotary_emb.attention_scaling,
        "attention_scale": exact.model.layers[0].self_attn.scaling,
        "tokens": tokens.tolist(),
        "top_ids": top.indices.tolist(),
        "top_logprobs": top.values.round(decimals=4).tolist(),
    }


@torch.no_grad()
def main() -> None:
    cases = {name: CASES[name] for name in sys.argv[1:] or CASES}
    for name in {case.model for case in cases.values()}:
        models.write(models.MODELS[name], HERE / name)
    (HERE / "expected").mkdir(exist_ok=True)
    for name, case in cases.items():
        expected = expect(case)
        print(name, expected["rounding_error"])
        text = json.dumps(expected, separators=(",", ":"))
        (HERE / "expected" / f"{name}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
