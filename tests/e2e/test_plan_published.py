"""`tandem plan` against figures that others have published."""

import json

import pytest
from pytest import approx

from support.plan import SIZES, V3, changed_v3, plan

# DeepSeek's day. The lengths are those of equal requests with its 608 : 168 tokens of input and
# output, and its mean context of 4,989 for an output token.
DEEPSEEKS_DAY = (
    *("--input-tokens", 4383, "--output-tokens", 1211, "--cache-hit-ratio", 0.563),
    *("--rate", 1605, "--tpot-target", 50, "--kv-dtype", "bf16", "--mtp", 0),
    *("--prefill-ranks", 32, "--decode-ranks", 144, "--redundant-experts", 32),
    *("--price-input-hit", 0.14, "--price-input-miss", 0.55, "--price-output", 2.19),
)


@pytest.mark.parametrize(
    ("name", "kv_bytes", "billions"),
    [
        ("deepseek-v3", 70_272, 671.0),
        ("qwen2.5-72b", 327_680, 72.7),
        ("llama-3.1-405b", 516_096, 405.8),
    ],
)
def test_kv_per_token(name, kv_bytes, billions):
    model = plan(SIZES / f"{name}.json")["model"]
    assert model["kv_bytes_per_token_bf16"] == kv_bytes
    assert model["parameters"] / 1e9 == approx(billions, abs=0.06)


def test_the_all_to_all_limit(tmp_path):
    config = changed_v3(tmp_path, hidden_size=7000)
    two_batches_of_32 = ("--max-batch", 64, "--mtp", 0, "--decode-ranks", 72)
    infiniband = plan(config, *two_batches_of_32)["decode"]
    assert round(infiniband["all_to_all_exchange_us"], 2) == 120.96
    assert round(infiniband["all_to_all_step_ms"], 2) == 14.76
    rack = plan(config, *two_batches_of_32, "--hardware", "GB200 NVL72")["decode"]
    assert round(rack["all_to_all_step_ms"], 2) == 0.82


def test_deepseeks_day():
    found = plan(V3, *DEEPSEEKS_DAY)
    assert found["workload"]["decode_context_tokens"] == approx(4989, abs=1)
    for pool, tokens_per_second, experts in [("prefill", 73_700, 9), ("decode", 14_800, 2)]:
        for key in ("tokens_per_second_per_node", "planned_tokens_per_second_per_node"):
            assert found[pool][key] == approx(tokens_per_second, rel=0.25)
        assert found[pool]["experts_per_rank"] == experts
    assert found["money"]["revenue_dollars_per_hour"] * 24 == approx(562_027, rel=0.001)
    assert found["money"]["cost_dollars_per_hour"] * 24 == approx(87_072, rel=0.25)


KEYS = (
    "vocab_size",
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "intermediate_size",
)
EIGHT_OF = {"head_dim": 128, "num_experts_per_tok": 8}


@pytest.mark.parametrize(
    ("model_type", "sizes", "more", "billions"),
    [
        # Mistral-7B, Phi-3-mini, Mixtral-8x7B, Qwen1.5-MoE-A2.7B and GLM-4.5-Air.
        ("mistral", (32000, 4096, 32, 32, 8, 14336), {}, 7.24),
        ("phi3", (32064, 3072, 32, 32, 32, 8192), {}, 3.82),
        (
            "mixtral",
            (32000, 4096, 32, 32, 8, 14336),
            {"num_local_experts": 8, "num_experts_per_tok": 2},
            46.7,
        ),
        (
            "qwen2_moe",
            (151936, 2048, 24, 16, 16, 5632),
            {
                "num_experts": 60,
                "num_experts_per_tok": 4,
                "moe_intermediate_size": 1408,
                "shared_expert_intermediate_size": 5632,
            },
            14.3,
        ),
        (
            "glm4_moe",
            (151552, 4096, 46, 96, 8, 10944),
            EIGHT_OF
            | {
                "n_routed_experts": 128,
                "moe_intermediate_size": 1408,
                "n_shared_experts": 1,
                "first_k_dense_replace": 1,
            },
            106,
        ),
    ],
)
def test_architectures_that_are_not_served(tmp_path, model_type, sizes, more, billions):
    config = {"model_type": model_type} | dict(zip(KEYS, sizes, strict=True)) | more
    (tmp_path / "config.json").write_text(json.dumps(config))
    found = plan(tmp_path)
    assert found["model"]["parameters"] / 1e9 == approx(billions, rel=0.01)
    assert f"tandem does not serve the architecture {model_type}." in found["notes"]


@pytest.mark.parametrize(
    ("model_type", "sizes", "more", "billions", "kv_bytes"),
    [
        # Qwen3-235B-A22B, Qwen3-30B-A3B and Granite 3.1 1B-A400M. A token's KV is two BF16 vectors
        # for each KV head and layer.
        (
            "qwen3_moe",
            (151936, 4096, 94, 64, 4, 12288),
            EIGHT_OF | {"num_experts": 128, "moe_intermediate_size": 1536},
            235,
            94 * 4 * 128 * 4,
        ),
        ("qwen3_moe", (151936, 2048, 48, 32, 4, 6144), EIGHT_OF, 30.5, 48 * 4 * 128 * 4),
        (
            "granitemoe",
            (49155, 1024, 24, 16, 8, 512),
            {"num_local_experts": 32, "num_experts_per_tok": 8, "tie_word_embeddings": True},
            1.33,
            24 * 8 * 64 * 4,
        ),
    ],
)
def test_served_mixtures_of_experts(tmp_path, model_type, sizes, more, billions, kv_bytes):
    config = {"model_type": model_type} | dict(zip(KEYS, sizes, strict=True)) | more
    (tmp_path / "config.json").write_text(json.dumps(config))
    found = plan(tmp_path)
    assert found["model"]["parameters"] / 1e9 == approx(billions, rel=0.01)
    assert found["model"]["kv_bytes_per_token_bf16"] == kv_bytes
    assert found["decode"]["flags"]
    assert not any("does not serve" in note for note in found["notes"])
