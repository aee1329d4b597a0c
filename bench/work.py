"""Computes the minimum FLOPs and memory traffic of a step, from a model's config.json."""

import json
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Work:
    layers: int
    # "bf16", "fp8" or "int8".
    weights: str
    # The weights that one token uses: in one layer's two parts, and in the LM head.
    attention: int
    mlp: int
    lm_head: int
    # Multiply-adds in a layer for one query token and one token of context.
    prompt_pair: int
    decode_pair: int
    # KV bytes for one token in one layer.
    kv_bytes: int
    # The weights in `mlp` that belong to routed experts.
    routed: int = 0
    # The number of routed experts, divided by the number that a token uses.
    sparsity: float = 1

    @staticmethod
    def of(model: Path, int8: bool = False) -> "Work":
        c = json.loads((model / "config.json").read_text())
        hidden, heads = c["hidden_size"], c["num_attention_heads"]
        layers, lm_head = c["num_hidden_layers"], c["vocab_size"] * hidden
        if "kv_lora_rank" not in c:
            dim, kv_heads = c.get("head_dim") or hidden // heads, c["num_key_value_heads"]
            attention = 2 * hidden * dim * (heads + kv_heads)
            mlp, pair = 3 * hidden * c["intermediate_size"], 2 * heads * dim
            weights = "int8" if int8 else "bf16"
            return Work(layers, weights, attention, mlp, lm_head, pair, pair, 4 * kv_heads * dim)
        kv_rank, q_rank, rope = c["kv_lora_rank"], c["q_lora_rank"], c["qk_rope_head_dim"]
        key, value = c["qk_nope_head_dim"], c["v_head_dim"]
        attention = hidden * (q_rank + kv_rank + rope + heads * value)
        attention += heads * (q_rank * (key + rope) + kv_rank * (key + value))
        experts = c["num_experts_per_tok"] + c["n_shared_experts"]
        mlp = 3 * hidden * c["moe_intermediate_size"] * experts
        pairs = heads * (key + rope + value), heads * (2 * kv_rank + rope)
        chosen = c["num_experts_per_tok"]
        routed = mlp // experts * chosen, c["n_routed_experts"] / chosen
        weights = "int8" if int8 else "fp8"
        return Work(layers, weights, attention, mlp, lm_head, *pairs, 656, *routed)

    def prefill_flops(self, tokens: int) -> float:
        """Only the last token goes through the last MLP and the LM head."""
        each = self.layers * (self.attention + self.prompt_pair * tokens / 2)
        each += (self.layers - 1) * self.mlp
        return 2 * (tokens * each + self.mlp + self.lm_head)

    def decode_flops(self, batch: int, context: int) -> float:
        layer = self.attention + self.mlp + self.decode_pair * context
        return 2 * batch * (self.layers * layer + self.lm_head)

    def decode_bytes(self, batch: int, context: int) -> float:
        """Assumes that tokens choose their experts at random. An FP8 model's LM head is BF16."""
        read = self.sparsity * (1 - (1 - 1 / self.sparsity) ** batch)
        layer = self.attention + self.mlp + self.routed * (read - 1)
        each, in_head = {"bf16": (2, 2), "fp8": (1, 2), "int8": (33 / 32, 33 / 32)}[self.weights]
        kv = batch * context * self.kv_bytes
        return self.layers * (each * layer + kv) + in_head * self.lm_head
