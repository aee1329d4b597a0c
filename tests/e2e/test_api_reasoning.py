"""Where reasoning ends, and what stop strings, grammars and logprobs make of it."""

import json

import pytest
from tokenizers import Tokenizer

from support.formats import CLOCK, FORMATS, WEATHER, write_model
from support.front_end import TINY_V3, FrontEnd, ask, events
from support.replies import every_way, for_grpc
from support.schemas import assert_valid

CHAT = "/v1/chat/completions"
SUM = ask("What is 2 plus 3?", max_tokens=60)
FIVE = {"type": "json_schema", "json_schema": {"name": "five", "schema": {"const": 5}}}
THINKING = {"thinking": {"type": "enabled"}}
STRICT = WEATHER | {"function": WEATHER["function"] | {"strict": True}}


@pytest.fixture(scope="module")
def front_end():
    with FrontEnd() as started:
        yield started


@pytest.mark.parametrize(
    ("stop", "content"),
    [("and", "It is 5."), (".", "It is 5"), (">It", "It is 5."), ("It", ""), ("</think>", "")],
)
def test_stop_strings_apply_after_the_reasoning(front_end, stop, content):
    assert every_way(front_end, SUM | {"stop": [stop]}) == [("I add 2 and 3.", content, [], "stop")]


def test_a_raw_prompts_stop_strings_apply_to_all_of_its_text(front_end):
    prompt = front_end.post("/tokenize", SUM)["tokens"]
    reply = front_end.post("/v1/completions", {"prompt": prompt, "temperature": 0, "stop": "and"})
    assert reply["choices"][0]["text"] == "<think>I add 2 "


@pytest.mark.parametrize(
    "switch",
    [THINKING, {"reasoning_effort": "low"}, {"chat_template_kwargs": {"enable_thinking": True}}],
)
def test_reasoning_that_is_asked_for_comes_before_the_mask(front_end, switch):
    reply = every_way(front_end, SUM | switch | {"response_format": FIVE})
    assert reply == [("I add 2 and 3.", "5", [], "stop")]


def test_a_template_that_reasons_by_default_does_so_before_json(tmp_path):
    template = json.loads((TINY_V3 / "tokenizer_config.json").read_text())["chat_template"]
    path = tmp_path / "switch.jinja"
    path.write_text(template + "{{ '<think></think>' if enable_thinking is false }}")
    with FrontEnd("--chat-template", path) as front_end:
        request = SUM | {"response_format": FIVE}
        assert every_way(front_end, request) == [("I add 2 and 3.", "5", [], "stop")]
        assert every_way(front_end, request | {"reasoning_effort": "none"})[0][:2] == ("", "5")


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({}, "Sure: fox moon."),
        ({"stop": " moon."}, "Sure: fox"),
        ({"stop": " moon.!"}, "Sure: fox moon."),
    ],
)
def test_a_chats_logprobs_spell_its_text(front_end, fields, text):
    request = ask("Repeat: fox moon.", logprobs=True, **fields)
    *chunks, _ = events(front_end.send(CHAT, request | {"stream": True}).getresponse())
    rpc = for_grpc(request) | ({"stop": [fields["stop"]]} if fields else {})
    for replies in (
        [front_end.post(CHAT, request)],
        map(json.loads, chunks),
        front_end.rpc("ChatService/CreateChatCompletion", rpc),
        front_end.rpc("ChatService/StreamChatCompletion", rpc),
    ):
        scores = [reply["choices"][0].get("logprobs") or {} for reply in replies]
        assert "".join(each["token"] for part in scores for each in part.get("content", [])) == text


@pytest.mark.parametrize("name", FORMATS)
def test_a_random_model_keeps_the_guarantees_wherever_its_reasoning_ends(tmp_path, name):
    """The bias makes it write markers and prose in no order. Only valid calls may come of that."""
    written = FORMATS[name]
    folder = write_model(tmp_path, written.template(), tuple(written.markers()))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    favoured = [*written.markers(), "<|im_end|>", "a", "\n"]
    bias = {str(tokenizer.encode(each).ids[0]): 20 for each in favoured}
    request = ask("Hi", tools=[STRICT], n=24, seed=1, temperature=2, max_tokens=300, **THINKING)
    request |= {"logit_bias": bias, "parallel_tool_calls": False}
    with FrontEnd(model=folder) as front_end:
        for choice in ("required", "auto"):
            choices = front_end.post(CHAT, request | {"tool_choice": choice})["choices"]
            assert {each["finish_reason"] for each in choices} <= (
                {"tool_calls"} if choice == "required" else {"tool_calls", "stop", "length"}
            )
            for each in choices:
                if each["finish_reason"] == "tool_calls":
                    (call,) = each["message"]["tool_calls"]
                    assert_valid(WEATHER["function"]["parameters"], call["function"]["arguments"])

        # Without </think>, the calls follow the reasoning directly.
        bias[str(tokenizer.token_to_id("</think>"))] = -100
        request |= {"tools": [CLOCK], "tool_choice": "required", "n": 4}
        for _, content, calls, finish_reason in every_way(front_end, request):
            assert (content, calls, finish_reason) == ("", [("clock", "{}")], "tool_calls")


def test_under_a_grammar_a_spelled_marker_does_not_end_the_reasoning(tmp_path):
    """An ordinary token holds all of the marker's characters, and is what the model likes best."""
    spelled = "x</think>"
    folder = write_model(tmp_path, FORMATS["qwen"].template(), ("</think>", "unused"))
    config = json.loads((folder / "tokenizer.json").read_text())
    config["added_tokens"][-1] |= {"content": spelled, "special": False}
    (folder / "tokenizer.json").write_text(json.dumps(config))
    end, other = (str(each["id"]) for each in config["added_tokens"][-2:])
    request = ask("Hi", response_format=FIVE, max_tokens=20, frequency_penalty=2, **THINKING)
    with FrontEnd(model=folder) as front_end:
        ((reasoning, content, _, _),) = every_way(
            front_end, request | {"logit_bias": {other: 100, end: 90}}
        )
    assert set(reasoning.split(spelled)) == {""} and reasoning
    assert content == "5"
