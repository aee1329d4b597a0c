"""A prompt's log-probabilities, as lm-evaluation-harness asks for them."""

import json
import statistics

import pytest
from tokenizers import Tokenizer

from support.front_end import EXPECTED, TINY_V3, FrontEnd, events

PATH = "/v1/completions"
TOKENIZER = Tokenizer.from_file(str(TINY_V3 / "tokenizer.json"))
SCORED = {"echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
# Each is a question and transformers' answer to it.
PROMPTS = [row["prompt_ids"] + row["answer_ids"] for row in EXPECTED]
LONGEST = max(PROMPTS, key=len)


@pytest.fixture(scope="module")
def front_end():
    with FrontEnd(prefill_flags=["--chunk-tokens", 64]) as started:
        yield started


def test_they_are_those_of_transformers(front_end):
    errors = []
    choices = front_end.post(PATH, SCORED | {"prompt": PROMPTS})["choices"]
    for row, choice in zip(EXPECTED, choices, strict=True):
        values, tops = choice["logprobs"]["token_logprobs"], choice["logprobs"]["top_logprobs"]
        assert (values[0], tops[0]) == (None, None)
        answer = slice(len(row["prompt_ids"]), -1)
        assert [max(top.values()) for top in tops[answer]] == values[answer]
        pairs = zip(values[answer], row["top_logprobs"], strict=True)
        errors += [abs(value - best[0]) for value, best in pairs]
    assert statistics.mean(errors) < 0.05


def test_they_are_the_same_in_every_way_and_with_the_prompt_cached(front_end):
    assert len(LONGEST) > 128
    request = SCORED | {"prompt": LONGEST}
    whole = front_end.post(PATH, request)["choices"][0]["logprobs"]
    assert [each["logprobs"] for each in front_end.post(PATH, request | {"n": 2})["choices"]] == [
        whole
    ] * 2
    alone = front_end.post(PATH, request | {"max_tokens": 0})["choices"][0]["logprobs"]
    assert alone == {key: values[:-1] for key, values in whole.items()}

    *chunks, _ = events(front_end.send(PATH, request | {"stream": True}).getresponse())
    parts = [json.loads(chunk)["choices"][0]["logprobs"] for chunk in chunks]
    assert {key: [value for part in parts for value in part[key]] for key in whole} == whole

    for method in ("CreateCompletion", "StreamCompletion"):
        replies = front_end.rpc(
            f"ChatService/{method}", SCORED | {"prompt_token_ids": [{"ids": LONGEST}]}
        )
        entries = [each for reply in replies for each in reply["choices"][0]["logprobs"]["content"]]
        assert [each.get("logprob") for each in entries] == pytest.approx(whole["token_logprobs"])


def test_offsets_point_into_the_echoed_text(front_end):
    (choice,) = front_end.post(PATH, SCORED | {"prompt": "Grüße: fox moon."})["choices"]
    offsets = dict(
        zip(choice["logprobs"]["tokens"], choice["logprobs"]["text_offset"], strict=True)
    )
    assert offsets[" moon"] == choice["text"].index(" moon") == 10


@pytest.mark.parametrize("skip", [True, False])
@pytest.mark.parametrize("as_ids", [True, False])
def test_offsets_allow_for_special_tokens_in_the_prompt(front_end, skip, as_ids):
    text = f"{TOKENIZER.id_to_token(0)}Grüße: fox{TOKENIZER.id_to_token(1)} moon."
    prompt = TOKENIZER.encode(text).ids if as_ids else text
    (choice,) = front_end.post(PATH, SCORED | {"prompt": prompt, "skip_special_tokens": skip})[
        "choices"
    ]
    scores = choice["logprobs"]
    assert choice["text"].startswith("Grüße: fox moon." if skip and as_ids else text)
    assert scores["text_offset"][scores["tokens"].index(" moon")] == choice["text"].index(" moon")


def test_offsets_run_on_through_a_long_streamed_prompt_and_its_answer(front_end):
    text = f"{TOKENIZER.decode(LONGEST, skip_special_tokens=False)} 👍"
    request = SCORED | {"prompt": text, "stream": True}
    *chunks, _ = events(front_end.send(PATH, request).getresponse())
    parts = [json.loads(chunk)["choices"][0]["logprobs"]["text_offset"] for chunk in chunks]
    assert len(parts) > 2
    expected = [begin for begin, _ in TOKENIZER.encode(text).offsets]
    assert [offset for part in parts for offset in part] == [*expected, len(text)]


def test_offsets_count_a_broken_character_as_the_one_that_replaces_it(front_end):
    fox, (lead, stray, *_) = TOKENIZER.token_to_id("Ġfox"), TOKENIZER.encode("👍").ids
    (choice,) = front_end.post(PATH, SCORED | {"prompt": [fox, stray, fox, lead, fox, lead]})[
        "choices"
    ]
    assert choice["text"].startswith(" fox\ufffd fox\ufffd fox\ufffd")
    assert choice["logprobs"]["text_offset"] == [0, 4, 5, 9, 10, 14, 15]
