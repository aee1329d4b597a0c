"""`response_format`, `tool_choice` and `min_tokens`, as clients of real workers see them."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

from support.formats import CLOCK, FORMATS, WEATHER, write_model
from support.front_end import TINY_V3, FrontEnd, ask
from support.mock_cluster import mock_cluster
from support.replies import every_way
from support.schemas import assert_valid, json_schema, random_schema, record

CHAT = "/v1/chat/completions"
FUNCTION: Any = WEATHER["function"]
CITY = FUNCTION["parameters"]
STRICT = {"type": "function", "function": FUNCTION | {"strict": True}}


@pytest.fixture(scope="module")
def front_end():
    with FrontEnd() as started:
        yield started


def favour(front_end, bias, *tokens):
    """A logit_bias, for models that have not learnt to end what they begin."""
    tokenize = [{"prompt": token, "add_special_tokens": False} for token in tokens]
    return {str(front_end.post("/tokenize", each)["tokens"][0]): bias for each in tokenize}


def test_200_sampled_answers_validate_unless_cut_off(front_end):
    bias = favour(front_end, 9, '"', "]", "}", ",")

    def finishes(seed):
        schema = random_schema(seed)
        fields = {"temperature": 1.5, "seed": seed, "max_tokens": 150, "logit_bias": bias}
        reply = front_end.post(CHAT, ask("Say hi.", response_format=json_schema(schema)) | fields)
        (choice,) = reply["choices"]
        if choice["finish_reason"] == "length":
            assert reply["usage"]["completion_tokens"] == 150
            return False
        assert_valid(schema, choice["message"]["content"])
        return True

    with ThreadPoolExecutor(16) as pool:
        finished = sum(pool.map(finishes, range(200)))
    print(f"{finished} of 200 finished")
    assert finished >= 150
    front_end.await_idle()


def test_each_choice_of_a_json_object_is_the_same_in_every_way(front_end):
    request = ask("Say hi.", response_format={"type": "json_object"}, n=4, max_tokens=200)
    request |= {"temperature": 1.5, "seed": 1, "logit_bias": favour(front_end, 12, '"', "}")}
    choices = every_way(front_end, request)
    for reasoning, content, calls, finish_reason in choices:
        assert (reasoning, calls, finish_reason) == ("", [], "stop")
        assert_valid({"type": "object"}, content)
    assert len({choice[1] for choice in choices}) > 1


def test_the_answer_follows_reasoning_that_the_prompt_opens(tmp_path):
    config = json.loads((TINY_V3 / "tokenizer_config.json").read_text())
    template = tmp_path / "thinking.jinja"
    template.write_text(config["chat_template"] + "<think>")
    with FrontEnd("--chat-template", template) as front_end:
        request = ask("What is 2 plus 3?", response_format=json_schema(CITY), max_tokens=60)
        ((reasoning, content, _, finish_reason),) = every_way(front_end, request)
        assert (reasoning, finish_reason) == ("I add 2 and 3.", "stop")
        assert_valid(CITY, content)
        request = ask("What is 2 plus 3?", tools=[WEATHER], tool_choice=WEATHER, max_tokens=99)
        ((reasoning, content, calls, _),) = every_way(front_end, request)
        assert (content, len(calls)) == ("", 1)
        assert_valid(CITY, calls[0][1])


@pytest.mark.parametrize("tokens", ["bytes", "special"])
@pytest.mark.parametrize("name", FORMATS)
def test_a_random_model_makes_the_calls_that_are_forced(tmp_path, name, tokens):
    written = FORMATS[name]
    markers = tuple(written.markers()) if tokens == "special" else ()
    with FrontEnd(model=write_model(tmp_path, written.template(), markers)) as front_end:
        request = ask("Hi", tools=[WEATHER, CLOCK], n=16, seed=1, max_tokens=3000)
        request |= {"temperature": 2}
        required = every_way(front_end, request | {"tool_choice": "required"})
        named = every_way(front_end, request | {"tool_choice": WEATHER})
    for _, content, calls, finish_reason in required + named:
        assert (content, finish_reason) == ("", "tool_calls")
        for function, arguments in calls:
            assert_valid({"get_weather": CITY, "clock": {"const": {}}}[function], arguments)
    assert {call[0] for choice in required for call in choice[2]} == {"get_weather", "clock"}
    assert max(len(choice[2]) for choice in required) > 1
    assert {tuple(call[0] for call in choice[2]) for choice in named} == {("get_weather",)}


def test_under_auto_a_strict_tools_arguments_are_valid_and_text_is_free(front_end):
    assert front_end.text("What is 2 plus 3?", max_tokens=30, tools=[STRICT]) == front_end.text(
        "What is 2 plus 3?", max_tokens=30, tools=[WEATHER]
    )
    bias = favour(front_end, 100, "<｜tool▁call▁begin｜>")
    request = ask("Hi", tools=[STRICT], logit_bias=bias, parallel_tool_calls=False, max_tokens=99)
    ((_, _, calls, finish_reason),) = every_way(front_end, request)
    assert (calls[0][0], finish_reason) == ("get_weather", "tool_calls")
    assert_valid(CITY, calls[0][1])


def test_with_tools_and_a_format_the_answer_is_a_call_or_json(front_end):
    schema = record(note={"const": "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜></think>"})
    request = ask("Hi", tools=[STRICT], response_format=json_schema(schema), max_tokens=200)
    ((_, content, calls, _),) = every_way(
        front_end, request | {"logit_bias": favour(front_end, 100, "{")}
    )
    assert not calls
    assert_valid(schema, content)
    request |= {"logit_bias": favour(front_end, 100, "<｜tool▁calls▁begin｜>")}
    ((_, content, calls, _),) = every_way(front_end, request | {"parallel_tool_calls": False})
    assert (content, calls[0][0]) == ("", "get_weather")


def test_workers_get_no_grammar_unless_one_is_asked_for(tmp_path):
    written = FORMATS["qwen"]
    with mock_cluster(write_model(tmp_path, written.template()), written) as mock:
        mock.generate("Hi", response_format={"type": "text"})
        assert mock.workers.sequences[-1].grammar == ""


def test_min_tokens_keeps_an_answer_going(front_end):
    short = front_end.chat("What is 2 plus 3?").usage.completion_tokens
    for minimum in (1, short - 1):
        assert (
            front_end.chat("What is 2 plus 3?", min_tokens=minimum).usage.completion_tokens == short
        )
    for minimum in (short, 40):
        reply = front_end.chat("What is 2 plus 3?", min_tokens=minimum, max_tokens=99)
        assert reply.usage.completion_tokens > minimum
    eos = favour(front_end, 100, "<｜end▁of▁sentence｜>")
    for minimum in range(4):
        assert (
            front_end.chat("Hi", min_tokens=minimum, logit_bias=eos).usage.completion_tokens
            == minimum + 1
        )
    assert front_end.text("Hi", min_tokens=50, response_format=json_schema({"const": 7})) == "7"


UNIQUE = record(tags={"type": "array", "uniqueItems": True})
BEGUN = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "{", "prefix": True}]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (
            {"response_format": json_schema(UNIQUE)},
            "response_format.json_schema.schema.properties.tags.uniqueItems cannot be enforced",
        ),
        (
            {
                "tools": [{"function": {"name": "f", "parameters": UNIQUE}}],
                "tool_choice": "required",
            },
            "tools[0].function.parameters.properties.tags.uniqueItems cannot be enforced",
        ),
        (
            {"tools": [{"function": {"name": "f", "parameters": {"const": 1}, "strict": True}}]},
            "tools[0].function.parameters allows no value",
        ),
        ({"response_format": {"type": "yaml"}}, "response_format.type must be"),
        ({"response_format": "json"}, "response_format must be an object"),
        ({"response_format": {"type": "json_schema"}}, "json_schema.schema is missing"),
        ({"response_format": json_schema(CITY), "ignore_eos": True}, "ignore_eos cannot go with"),
        ({"response_format": json_schema(CITY), "messages": BEGUN}, "message that is continued"),
    ],
)
def test_refusals_name_the_field(front_end, fields, words):
    assert words in front_end.refusal(CHAT, ask("Hi") | fields)


@pytest.mark.parametrize("text", ["{", "}"], ids=["in prefill", "in decode"])
def test_an_answer_that_no_token_can_continue_fails_alone(front_end, text):
    request = ask("Hi", response_format=json_schema({"const": {}}))
    stops = list(map(int, favour(front_end, 0, text)))
    assert "stop tokens aside" in front_end.refusal(CHAT, request | {"stop_token_ids": stops})
    assert front_end.post(CHAT, request)["choices"][0]["message"]["content"] == "{}"
    front_end.await_idle()
