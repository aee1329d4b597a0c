"""The real granite-3.1-1b-a400m-instruct against transformers in FP32. It downloads 2.7 GB."""

import json

import pytest

from support.answers import ask
from support.cluster import FREE_PORTS
from support.granite import ANSWERS, download_granite
from support.predictions import Expected
from support.process import ROOT, Process

# The quick tests run generated checkpoints of this family.
pytestmark = [pytest.mark.long, pytest.mark.heavy]


ROUNDING = json.loads((ROOT / "tests/data/granite/rounding.json").read_text())


# Each is held to transformers' own distance in that format. As for the generated checkpoints, it
# may be 1.2 times as far.
@pytest.mark.parametrize(("weights", "yardstick"), [("stored", "bf16"), ("int8", "int8")])
def test_predictions_match(weights, yardstick):
    expected = Expected("granite")
    agrees, divergence = expected.compare(expected.engine_best(download_granite(), "bf16", weights))
    print(f"{len(agrees)} positions: {agrees.mean():.2%} agree, mean KL {divergence.mean():.6f}")
    assert 1 - agrees.mean() < 1.2 * (1 - ROUNDING[yardstick]["agreement"])
    assert 0 < divergence.mean() < 1.2 * ROUNDING[yardstick]["divergence"]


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
