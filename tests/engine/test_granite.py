"""The real granite-3.1-1b-a400m-instruct against transformers in FP32. It downloads 2.7 GB."""

import pytest

from support.answers import ask
from support.cluster import FREE_PORTS
from support.granite import ANSWERS, download_granite
from support.predictions import Expected
from support.process import Process

# The quick tests run generated checkpoints of this family.
pytestmark = [pytest.mark.long, pytest.mark.heavy]


@pytest.mark.parametrize(
    ("weights", "min_agreement", "max_divergence"), [("stored", 0.98, 0.001), ("int8", 0.95, 0.01)]
)
def test_predictions_match(weights, min_agreement, max_divergence):
    expected = Expected("granite")
    agrees, divergence = expected.compare(expected.engine_best(download_granite(), "bf16", weights))
    print(f"{len(agrees)} positions: {agrees.mean():.2%} agree, mean KL {divergence.mean():.6f}")
    assert agrees.mean() >= min_agreement
    assert 0 < divergence.mean() < max_divergence


def test_units_give_transformers_answer_and_the_bits_of_one_rank():
    requests = [
        {"prompt": case["prompt_ids"], "temperature": 0, "max_tokens": 80}
        for case in ANSWERS.values()
    ]

    def answers(flags):
        with Process("up", "--model", download_granite(), *FREE_PORTS, *flags.split()) as up:
            return [ask(up.ready["http"], request) for request in requests]

    alone = answers("")
    assert alone[0].text == ANSWERS["capital"]["answer"].removesuffix("<|end_of_text|>")
    assert answers("--prefill-ranks 4 --decode-ranks 2 --redundant-experts 4") == alone
