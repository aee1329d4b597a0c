"""Reasoning and tool calls in every format, with mock workers that send given tokens."""

import json
import os
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from support.formats import FORMATS, WEATHER, write_model
from support.front_end import ask
from support.mock_cluster import TOOLS, mock_cluster
from support.process import ROOT
from support.replies import every_way

LIMA = ("get_weather", '{"city": "Lima"}')
# A marker within a string is text.
ODD = ("clock", '{"note": "}</tool_call><｜tool▁call▁end｜><|tool_call_end|>\\"\\\\", "é": [{}]}')
# Published templates have their own licences, so they are kept outside the project.
PUBLISHED = Path(os.environ.get("TEXT_TEST_TEMPLATES", ROOT / "../shared/data/chat-templates"))


@pytest.fixture(
    scope="module",
    params=[(name, tokens) for name in FORMATS for tokens in ("bytes", "special")],
    ids="-".join,
)
def mock(request, tmp_path_factory):
    name, tokens = request.param
    written = FORMATS[name]
    markers = tuple(written.markers()) if tokens == "special" else ()
    folder = write_model(tmp_path_factory.mktemp(name), written.template(), markers)
    with mock_cluster(folder, written) as started:
        yield started


def test_parallel_calls_after_reasoning_and_text(mock):
    calls = mock.format.joint * (mock.format is FORMATS["qwen"]) + mock.format.write(LIMA, ODD)
    reply = mock.generate("<think>\nHm, a < b.\n</think>\n\nOne moment." + calls)
    assert reply == ("Hm, a < b.", "One moment.", [LIMA, ODD], "tool_calls")


def test_a_whole_reply_of_calls_has_null_content(mock):
    mock.generate(mock.format.write(LIMA))
    message = mock.front_end.chat("Hi", tools=TOOLS).choices[0].message
    assert message.content is None
    if mock.format is FORMATS["kimi"]:
        assert message.tool_calls[0].id == "functions.get_weather:0"


def test_a_prompt_that_opens_the_reasoning(mock):
    text = f"Perhaps {mock.format.write(LIMA)}\n</think>No."
    for switch in ({"thinking": {"type": "enabled"}}, {"reasoning_effort": "high"}):
        assert mock.generate(text, **switch) == (text.split("\n</think>")[0], "No.", [], "stop")
    assert mock.generate("<think>\nHm.</think>No.", reasoning_effort="low")[:2] == ("Hm.", "No.")
    assert mock.generate("Yes.", reasoning_effort="none") == ("", "Yes.", [], "stop")


def test_a_call_ends_reasoning_that_the_model_does_not_close(mock):
    text, thinking = "I need it." + mock.format.write(LIMA, ODD), {"reasoning_effort": "high"}
    assert mock.generate(text, **thinking) == ("I need it.", "", [LIMA, ODD], "tool_calls")
    usage = mock.front_end.chat("Hi", tools=TOOLS, **thinking).usage
    assert usage.completion_tokens_details.reasoning_tokens == len("I need it.")
    reply = mock.generate("<think>" + text, parallel_tool_calls=False)
    assert reply == ("I need it.", "", [LIMA], "tool_calls")


def test_stop_strings_pass_over_the_reasoning_and_its_line_breaks(mock):
    text = "\n<think>\nOne.\nTwo.\n</think>\n\nThree.\nFour."
    assert mock.generate(text, stop=["\n"]) == ("One.\nTwo.", "Three.", [], "stop")
    assert mock.generate("<thin air", stop=["thin"]) == ("", "<", [], "stop")


@pytest.mark.parametrize("name", FORMATS)
def test_markers_that_ordinary_tokens_spell_are_text(tmp_path, name):
    written = FORMATS[name]
    bytes_only = write_model(tmp_path / "bytes")
    spell = Tokenizer.from_file(str(bytes_only / "tokenizer.json")).encode
    text = "<think>A</think>" + written.write(LIMA)
    folder = write_model(tmp_path / "markers", written.template(), tuple(written.markers()))
    with mock_cluster(folder, written) as mock:
        mock.workers.tokens = spell(text).ids + mock.answer_ids("")
        assert every_way(mock.front_end, ask("Hi", tools=TOOLS)) == [("", text, [], "stop")]
        mock.workers.tokens = spell(text).ids + mock.answer_ids("</think>C")
        request = ask("Hi", tools=TOOLS, reasoning_effort="high")
        assert every_way(mock.front_end, request) == [(text, "C", [], "stop")]


def test_a_misspelled_id_of_kimis_calls_the_tool_that_it_names(tmp_path):
    written = FORMATS["kimi"]
    text = written.write(LIMA).replace("functions.get_weather:0", "functions_get_weather_3")
    with mock_cluster(write_model(tmp_path, written.template()), written) as mock:
        assert mock.generate(text) == ("", "", [LIMA], "tool_calls")
        assert written.write(LIMA) in mock.round_trip(text)


def test_one_call_ends_the_answer_unless_calls_may_be_parallel(mock):
    reply = mock.generate(mock.format.write(LIMA, ODD), parallel_tool_calls=False)
    assert reply == ("", "", [LIMA], "tool_calls")


def test_what_is_no_call_stays_content(mock):
    call = mock.format.write(LIMA)
    shown = {"skip_special_tokens": False}
    assert mock.generate(call, tool_choice="none", **shown) == ("", call, [], "stop")
    assert "get_weather" not in mock.prompt()
    broken = mock.format.write(("no name", "{"))
    assert mock.generate(broken) == ("", broken, [], "stop")


def test_a_call_that_is_cut_off(mock):
    text = mock.format.write(LIMA)
    for end, calls in (("get_w", []), ('{"ci', [("get_weather", '{"ci')])):
        count = len(mock.tokenizer.encode(text[: text.index(end)] + end).ids)
        assert mock.generate(text, max_tokens=count) == ("", "", calls, "length")


def test_a_stop_string_within_a_call_cuts_it_off(mock):
    text = mock.format.write(LIMA)
    assert mock.generate(text, stop=["ima"]) == ("", "", [("get_weather", '{"city": "L')], "length")
    assert mock.generate(text, stop=["weather"]) == ("", "", [], "length")


def test_kimis_template_gets_ids_that_hold_the_names(tmp_path):
    written = FORMATS["kimi"]
    template = (
        written.template()
        .replace("functions.{{ call.function.name }}:{{ loop.index0 }}", "{{ call.id }}")
        .replace("{{ message.content", "{{ message.tool_call_id }}{{ message.content")
    )
    assert "call.id" in template
    call = {"id": "call_abc", "type": "function", "function": {"name": "clock", "arguments": "{}"}}
    history = [
        *ask("Hi")["messages"],
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_abc", "content": " noon"},
    ]
    with mock_cluster(write_model(tmp_path, template), written) as mock:
        mock.generate("Noon.", messages=history)
        assert written.write(("clock", "{}")) in mock.prompt()
        assert "tool\nfunctions.clock:0 noon" in mock.prompt()


def test_calls_and_results_come_back_as_the_model_wrote_them(mock):
    calls = mock.format.write(LIMA, ("clock", "{}"))
    prompt = mock.round_trip(calls)
    assert prompt.startswith(mock.prompt(back=2) + calls + "<|im_end|>")
    assert prompt.count("Gives the weather.") == 1
    assert "tool\nresult of get_weather<|im_end|>\n<|im_start|>tool\nresult of clock" in prompt


def test_a_template_that_knows_no_tools_gets_them_in_qwens_format(tmp_path):
    with mock_cluster(write_model(tmp_path), FORMATS["qwen"]) as mock:
        calls = mock.format.write(LIMA, ("clock", "{}"))
        prompt = mock.round_trip(calls)
        assert prompt == mock.prompt(back=2) + calls + (
            "<|im_end|>\n<|im_start|>user\n<tool_response>\nresult of get_weather\n</tool_response>"
            "\n<tool_response>\nresult of clock\n</tool_response><|im_end|>\n"
            "<|im_start|>assistant\n"
        )
        assert json.dumps(WEATHER["function"]["parameters"]) in prompt
        assert mock.generate("<think>a</think>b")[:2] == ("", "<think>a</think>b")
        refusal = mock.front_end.refusal("/v1/chat/completions", ask("Hi", reasoning_effort="low"))
        assert refusal.endswith("the chat template cannot turn reasoning on")


def test_what_the_workers_are_told_of_a_request(tmp_path):
    with mock_cluster(write_model(tmp_path), FORMATS["qwen"]) as mock:
        mock.workers.tokens = mock.answer_ids("Hello.")
        request = {"prompt": ["a", "b"], "n": 2, "cache_salt": "é" * 512}
        ids = [
            mock.front_end.post("/v1/completions", request)["id"],
            mock.front_end.rpc("ChatService/CreateCompletion", request)[0]["id"],
        ]
        told = mock.workers.sequences
        assert [each.request_id for each in told] == [ids[0]] * 4 + [ids[1]] * 4
        assert [each.sampling.choice for each in told] == [0, 1] * 4
        assert {each.cache_salt.decode() for each in told} == {"é" * 512}
        groups = [each.choice_group for each in told]
        assert groups[::2] == groups[1::2] and len(set(groups) - {0}) == 4

        mock.workers.cached_tokens = {0: 9, 1: 4, 2: 9}
        usage = mock.front_end.post("/v1/completions", {"prompt": [[5] * 10] * 2, "n": 3})["usage"]
        assert (usage["prompt_tokens"], usage["prompt_tokens_details"]) == (
            20,
            {"cached_tokens": 8},
        )
        assert (usage["prompt_cache_hit_tokens"], usage["prompt_cache_miss_tokens"]) == (8, 12)


@pytest.mark.skipif(not PUBLISHED.is_dir(), reason="TEXT_TEST_TEMPLATES names no folder")
@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("deepseek-v3", "v3"),
        ("deepseek-r1", "v3"),
        ("deepseek-r1-distill-qwen", "v3"),
        ("deepseek-v3.1", "v3.1"),
        ("kimi-k2", "kimi"),
        ("qwen2.5", "qwen"),
        ("qwen3", "qwen"),
        ("smollm3", "qwen"),
        ("llama-3.1", "qwen"),
    ],
)
def test_a_published_template(tmp_path, file, name):
    folder = write_model(tmp_path, (PUBLISHED / f"{file}.jinja").read_text())
    with mock_cluster(folder, FORMATS[name]) as mock:
        calls = mock.format.write(LIMA, ("clock", "{}"))
        prompt = mock.round_trip(("Hm.</think>" if "r1" in file else "") + calls)
        assert calls in prompt
        assert prompt.count("Gives the weather.") == prompt.count("result of clock") == 1
        begun = [*ask("Hi")["messages"], {"role": "assistant", "content": "So", "prefix": True}]
        assert mock.generate(" be it", messages=begun) == ("", " be it", [], "stop")
        assert mock.prompt().endswith("So")
