"""Granite's real chat template and tokenizer, with mock workers that generate given tokens."""

import json
import re
import shutil

import pytest

from support.checkpoints import write_tiny_llama
from support.formats import CLOCK, WEATHER, Format, write_model
from support.front_end import FrontEnd, ask
from support.granite import ANSWERS, TOKENIZER_FILES, download_granite_tokenizer
from support.mock_cluster import mock_cluster
from support.replies import every_way
from support.schemas import assert_valid

FORMAT = Format("<|tool_call|>[", '{"name": "$name", "arguments": $arguments}', ", ", "]")
LIMA = ("get_weather", '{"city": "Lima"}')
ODD = ("clock", '{"note": "}]<tool_call><|tool_call|>\\"", "é": [{}]}')
MARKERS = ("<|tool_call|>", "<tool_call>")
END = "<|end_of_text|>"


@pytest.fixture(scope="module")
def mock(tmp_path_factory):
    folder = write_tiny_llama(tmp_path_factory.mktemp("granite"), vocab_size=49155, eos_token_id=0)
    for name in TOKENIZER_FILES:
        shutil.copyfile(download_granite_tokenizer() / name, folder / name)
    with mock_cluster(folder, FORMAT) as started:
        yield started


@pytest.fixture(scope="module")
def random_model(tmp_path_factory):
    """Real workers with random weights, Granite's template, and a token for each byte."""
    config = json.loads((download_granite_tokenizer() / "tokenizer_config.json").read_text())
    folder = tmp_path_factory.mktemp("random")
    with FrontEnd(model=write_model(folder, config["chat_template"], MARKERS)) as front_end:
        yield front_end


def generate(mock, text, **fields):
    mock.workers.tokens = mock.tokenizer.encode(text + END).ids
    (reply,) = every_way(mock.front_end, ask("Hi", tools=[WEATHER, CLOCK]) | fields)
    return reply


def without_date(prompt):
    undated, count = re.subn(r"Today's Date: [A-Z][a-z]+ \d\d, \d{4}\.", "", prompt)
    assert count == 1
    return undated


@pytest.mark.parametrize("name", ANSWERS)
def test_the_prompt_is_that_of_transformers(mock, name):
    stored = ANSWERS[name]
    request = {key: stored[key] for key in ("messages", "tools") if key in stored}
    ids = mock.front_end.post("/tokenize", request)["tokens"]
    assert without_date(mock.tokenizer.decode(ids, False)) == without_date(stored["prompt"])
    encoded = mock.front_end.post("/tokenize", {"prompt": stored["prompt"]})["tokens"]
    assert encoded == stored["prompt_ids"]


def test_the_real_models_calls_are_parsed(mock):
    stored = ANSWERS["tools"]
    mock.workers.tokens = stored["answer_ids"]
    calls = [("get_weather", '{"city":"Paris"}'), ("get_weather", '{"city":"Rome"}')]
    request = {"messages": stored["messages"], "tools": stored["tools"]}
    assert every_way(mock.front_end, request) == [("", "", calls, "tool_calls")]


def test_calls_after_the_special_token_are_parsed(mock):
    text = "One moment." + FORMAT.write(LIMA, ODD)
    assert generate(mock, text) == ("", "One moment.", [LIMA, ODD], "tool_calls")
    assert generate(mock, text, parallel_tool_calls=False) == (
        "",
        "One moment.",
        [LIMA],
        "tool_calls",
    )
    cut = [("get_weather", '{"city": "L')]
    assert generate(mock, text, stop=["ima"]) == ("", "One moment.", cut, "length")


def test_earlier_calls_and_results_reach_the_prompt(mock):
    calls = [
        {"id": name, "type": "function", "function": {"name": name, "arguments": arguments}}
        for name, arguments in (LIMA, ("clock", "{}"))
    ]
    history = [
        *ask("Hi")["messages"],
        {"role": "assistant", "content": None, "tool_calls": calls},
        {"role": "tool", "tool_call_id": "clock", "content": "noon"},
        {"role": "tool", "tool_call_id": "get_weather", "content": "rain"},
    ]
    controls = {"controls": {"length": "short"}}
    reply = generate(mock, "Wet.", messages=history, chat_template_kwargs=controls)
    assert reply == ("", "Wet.", [], "stop")
    assert mock.prompt().count("Gives the weather.") == 1
    assert mock.prompt().endswith(
        f"<|start_of_role|>assistant<|end_of_role|>{FORMAT.write(LIMA, ('clock', '{}'))}{END}\n"
        f"<|start_of_role|>tool_response<|end_of_role|>rain{END}\n"
        f"<|start_of_role|>tool_response<|end_of_role|>noon{END}\n"
        '<|start_of_role|>assistant {"length": "short"}<|end_of_role|>'
    )


def assert_calls_valid(replies):
    schemas = {"get_weather": WEATHER["function"]["parameters"], "clock": {"const": {}}}
    for _, content, calls, finish_reason in replies:
        assert (content, finish_reason) == ("", "tool_calls")
        for name, arguments in calls:
            assert_valid(schemas[name], arguments)


def test_a_random_model_makes_the_calls_that_are_forced(random_model):
    request = ask("Hi", tools=[WEATHER, CLOCK], n=8, seed=1, max_tokens=1500, temperature=2)
    replies = every_way(random_model, request | {"tool_choice": "required"})
    assert_calls_valid(replies)
    assert max(len(calls) for _, _, calls, _ in replies) > 1


@pytest.mark.parametrize("marker", MARKERS)
def test_a_strict_tools_arguments_are_valid_after_either_marker(random_model, marker):
    strict = WEATHER | {"function": WEATHER["function"] | {"strict": True}}
    (token,) = random_model.post("/tokenize", {"prompt": marker})["tokens"]
    request = ask("Hi", tools=[strict], logit_bias={str(token): 100}, max_tokens=200)
    assert_calls_valid(every_way(random_model, request | {"parallel_tool_calls": False}))
