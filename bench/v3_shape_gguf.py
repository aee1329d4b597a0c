#!/usr/bin/env python3
"""Writes v3-shape/config.json as a GGUF file of random Q8_0 weights. Needs the `gguf` package."""

import argparse
import json
import math
from collections.abc import Iterator

import gguf
import numpy as np
from timer import V3_SHAPE

C = json.loads((V3_SHAPE / "config.json").read_text())
HIDDEN, HEADS, EXPERTS = C["hidden_size"], C["num_attention_heads"], C["n_routed_experts"]
KV_LORA_RANK, Q_LORA_RANK, WIDTH = C["kv_lora_rank"], C["q_lora_rank"], C["moe_intermediate_size"]
NOPE, ROPE, VALUE = C["qk_nope_head_dim"], C["qk_rope_head_dim"], C["v_head_dim"]


def describe(writer: gguf.GGUFWriter) -> None:
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(C["vocab_size"])
    writer.add_block_count(C["num_hidden_layers"])
    writer.add_leading_dense_block_count(C["first_k_dense_replace"])
    writer.add_context_length(C["max_position_embeddings"])
    writer.add_embedding_length(HIDDEN)
    writer.add_feed_forward_length(C["intermediate_size"])
    writer.add_layer_norm_rms_eps(C["rms_norm_eps"])
    writer.add_rope_freq_base(C["rope_theta"])
    writer.add_rope_dimension_count(ROPE)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(1)
    writer.add_q_lora_rank(Q_LORA_RANK)
    writer.add_kv_lora_rank(KV_LORA_RANK)
    writer.add_key_length(KV_LORA_RANK + ROPE)
    writer.add_value_length(KV_LORA_RANK)
    writer.add_key_length_mla(NOPE + ROPE)
    writer.add_value_length_mla(VALUE)
    writer.add_expert_count(EXPERTS)
    writer.add_expert_used_count(C["num_experts_per_tok"])
    writer.add_expert_shared_count(C["n_shared_experts"])
    writer.add_expert_group_count(C["n_group"])
    writer.add_expert_group_used_count(C["topk_group"])
    writer.add_expert_feed_forward_length(WIDTH)
    writer.add_expert_gating_func(gguf.ExpertGatingFuncType.SIGMOID)
    writer.add_expert_weights_scale(C["routed_scaling_factor"])
    writer.add_expert_weights_norm(C["norm_topk_prob"])


def shapes() -> Iterator[tuple[str, tuple[int, ...]]]:
    yield "token_embd.weight", (C["vocab_size"], HIDDEN)
    yield "output.weight", (C["vocab_size"], HIDDEN)
    yield "output_norm.weight", (HIDDEN,)
    layer: dict[str, tuple[int, ...]] = {
        "attn_norm": (HIDDEN,),
        "attn_q_a": (Q_LORA_RANK, HIDDEN),
        "attn_q_a_norm": (Q_LORA_RANK,),
        "attn_q_b": (HEADS * (NOPE + ROPE), Q_LORA_RANK),
        "attn_kv_a_mqa": (KV_LORA_RANK + ROPE, HIDDEN),
        "attn_kv_a_norm": (KV_LORA_RANK,),
        "attn_k_b": (HEADS, KV_LORA_RANK, NOPE),
        "attn_v_b": (HEADS, VALUE, KV_LORA_RANK),
        "attn_output": (HIDDEN, HEADS * VALUE),
        "ffn_norm": (HIDDEN,),
        "ffn_gate_inp": (EXPERTS, HIDDEN),
    }
    for suffix, count in (("exps", (EXPERTS,)), ("shexp", ())):
        layer[f"ffn_gate_{suffix}"] = layer[f"ffn_up_{suffix}"] = (*count, WIDTH, HIDDEN)
        layer[f"ffn_down_{suffix}"] = (*count, HIDDEN, WIDTH)
    for index in range(C["num_hidden_layers"]):
        yield f"blk.{index}.exp_probs_b.bias", (EXPERTS,)
        yield from ((f"blk.{index}.{name}.weight", shape) for name, shape in layer.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    writer = gguf.GGUFWriter(parser.parse_args().output, "deepseek2")
    describe(writer)
    random = np.random.default_rng(1)
    q8 = gguf.GGMLQuantizationType.Q8_0
    for name, shape in shapes():
        if len(shape) == 1:
            writer.add_tensor(name, np.full(shape, "norm" in name, np.float32))
            continue
        # Rows are drawn from a pool, since quantizing billions of values takes minutes.
        pool = random.standard_normal((2048, shape[-1]), np.float32) / math.sqrt(shape[-1])
        if "gate_inp" in name:
            writer.add_tensor(name, pool[:EXPERTS])
        else:
            rows = gguf.quantize(pool, q8)[random.integers(len(pool), size=shape[:-1])]
            writer.add_tensor(name, rows, raw_dtype=q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
