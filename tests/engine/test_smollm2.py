"""The engine against transformers in FP32, on the real SmolLM2-135M-Instruct."""

import pytest

from support.checkpoints import download_smollm
from support.predictions import Expected

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize(
    ("kv_dtype", "weights", "conversations", "min_agreement", "max_divergence"),
    [
        ("bf16", "stored", 20, 0.98, 0.0005),
        # With one scale for each head and token, transformers' own FP8 KV costs 0.007.
        ("fp8", "stored", 17, 0.94, 0.01),
        # The divergence is just under what bench/accuracy.py measures for llama.cpp's Q8_0.
        ("bf16", "int8", 17, 0.95, 0.004),
    ],
)
def test_predictions_match(kv_dtype, weights, conversations, min_agreement, max_divergence):
    expected = Expected("smollm2", conversations)
    agrees, divergence = expected.compare(
        expected.engine_best(download_smollm(), kv_dtype, weights)
    )
    print(f"{len(agrees)} positions: {agrees.mean():.2%} agree, mean KL {divergence.mean():.6f}")
    assert agrees.mean() >= min_agreement
    assert 0 < divergence.mean() < max_divergence
