"""Reasoning, continued messages, tool text and several choices, with the trained tiny-v3."""

import json
import re

import grpc
import pytest
from tokenizers import Tokenizer

from support.answers import rank_metric
from support.formats import CLOCK, FORMATS, WEATHER
from support.front_end import ENDLESS, TINY_V3, FrontEnd, ask, events, expected
from support.process import run, wait_for
from support.replies import every_way

CHAT = "/v1/chat/completions"
COUNT = expected("Count from 8 to 15.")
GREET = expected("Greet the world.")
STORY = ask("Tell a story about Kai.", temperature=1.2, seed=5, max_tokens=30)
TOKENIZER = Tokenizer.from_file(str(TINY_V3 / "tokenizer.json"))


@pytest.fixture(scope="module")
def front_end():
    with FrontEnd() as started:
        yield started


def prompt_of(front_end, request):
    return TOKENIZER.decode(front_end.post("/tokenize", request)["tokens"], False)


def continuing(question, **message):
    request = ask(question)
    request["messages"].append({"role": "assistant", **message})
    return request


def test_reasoning_comes_apart_from_the_answer(front_end):
    question = ask("What is 2 plus 3?")
    assert every_way(front_end, question) == [("I add 2 and 3.", "It is 5.", [], "stop")]
    assert every_way(front_end, question | {"max_tokens": 3}) == [("I add", "", [], "length")]
    usage = front_end.chat("What is 2 plus 3?", thinking={"type": "enabled"}).usage
    reasoning = TOKENIZER.encode("<think>I add 2 and 3.</think>", add_special_tokens=False)
    assert usage.completion_tokens_details.reasoning_tokens == len(reasoning.ids)


def test_the_command_line_keeps_reasoning_out_of_its_output(front_end):
    result = run("chat", "What is 2 plus 3?", "--server", front_end.grpc, "--temperature", 0)
    assert (result.stderr, result.stdout) == ("I add 2 and 3.\n", "It is 5.\n")


def test_the_pieces_add_up_for_any_seed(front_end):
    """The bias makes the model write markers, whole and in part, in no order."""
    marks = ["<think>", "</think>", *FORMATS["v3.1"].markers(), *'<>{}"\\\nf']
    ids = [TOKENIZER.encode(mark, add_special_tokens=False).ids[0] for mark in marks]
    request = ask("Hi", tools=[WEATHER], temperature=2, max_tokens=32, n=16, stop=["<<", "}\n"])
    request |= {"logit_bias": dict.fromkeys(map(str, ids), 40), "frequency_penalty": 2}
    replies = [
        reply for seed in range(3) for reply in every_way(front_end, request | {"seed": seed})
    ]
    assert all(any(part) for part in list(zip(*replies, strict=True))[:2])


def test_the_last_message_is_continued(front_end):
    request = continuing(COUNT["question"], content="Sure: 8 9")
    prefixed = continuing(COUNT["question"], content="Sure: 8 9", prefix=True)
    for each in (request | {"continue_final_message": True}, prefixed):
        assert prompt_of(front_end, each).endswith("<｜Assistant｜>Sure: 8 9")
        assert every_way(front_end, each) == [("", " 10 11 12 13 14 15.", [], "stop")]


@pytest.mark.parametrize("begun", [{"reasoning_content": "I add"}, {"content": "<think>I add"}])
def test_reasoning_is_continued(front_end, begun):
    request = continuing("What is 2 plus 3?", **begun, prefix=True)
    assert every_way(front_end, request) == [(" 2 and 3.", "It is 5.", [], "stop")]


def test_tools_follow_the_system_text_as_deepseek_writes_them(front_end):
    request = ask("Hi", tools=[WEATHER])
    request["messages"].insert(0, {"role": "system", "content": "Be brief."})
    assert prompt_of(front_end, request).startswith(
        "<｜begin▁of▁sentence｜>Be brief.\n\n## Tools\nYou have access to the following tools:\n\n"
        "### get_weather\nDescription: Gives the weather.\n\n"
        f"Parameters: {json.dumps(WEATHER['function']['parameters'])}\n\nIMPORTANT: ALWAYS adhere "
        "to this exact format for tool use:\n<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>"
        "tool_call_name<｜tool▁sep｜>tool_call_arguments<｜tool▁call▁end｜>{additional_tool_calls}"
        "<｜tool▁calls▁end｜>\n\nWhere:\n"
    )


def test_nulls_and_other_spellings_in_a_history_change_nothing(front_end):
    def prompt(arguments, result, **more):
        call = {"id": "a", "function": {"name": "f", "arguments": arguments}}
        request = continuing("Hi", tool_calls=[call], **more)
        request["messages"].append({"role": "tool", "tool_call_id": "a", "content": result})
        return prompt_of(front_end, request)

    plain = prompt('{"a":1}', "ok", content="")
    assert 'f<｜tool▁sep｜>{"a":1}' in plain and "<｜tool▁output▁begin｜>ok" in plain
    nulls = dict.fromkeys(["content", "refusal", "audio", "function_call", "reasoning_content"])
    assert prompt({"a": 1}, [{"type": "text", "text": "ok"}], **nulls) == plain


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tools": [{"type": "web_search"}]}, 'tools[0].type must be "function"'),
        ({"tools": [{"function": {"name": "a b"}}]}, "tools[0].function.name must be 1 to 128"),
        ({"tools": [CLOCK, CLOCK]}, "tools[1].function.name is the name of an earlier tool"),
        ({"tools": [CLOCK] * 513}, "tools has 513 entries; the most is 512"),
        ({"tool_choice": "required"}, "tool_choice requires a call, and there are no tools"),
        ({"tools": [CLOCK], "tool_choice": WEATHER}, "tool_choice.function.name must be the name"),
        ({"continue_final_message": True}, "continue_final_message needs the last message"),
        ({"thinking": {"type": "on"}}, 'thinking.type must be "enabled" or "disabled"'),
        ({"cache_salt": "é" * 513}, "cache_salt has 1026 bytes; the most is 1024"),
        ({"n": 257}, "n must be a whole number from 1 to 256"),
        ({"n": 2, "best_of": 3}, "best_of is not supported"),
        ({"stop": "a" * 4097}, "stop has 4097 bytes; the most is 4096"),
        ({"n": 256, "stop": ["a" * 4096] * 64}, "the prompts and settings of the 256 choices take"),
    ],
)
def test_a_bad_field_is_named(front_end, fields, message):
    assert front_end.refusal(CHAT, ask("Hi", **fields)).startswith(message)


def test_choices_differ_and_the_first_is_the_plain_answer(front_end):
    stories = every_way(front_end, STORY | {"n": 4})
    assert len(set(map(str, stories))) == 4
    assert every_way(front_end, STORY) == stories[:1]


def test_the_prompt_of_several_choices_counts_once(front_end):
    request = ask(COUNT["question"], n=3, stream_options={"include_usage": True})
    before = front_end.metrics()
    usage = front_end.post(CHAT, request)["usage"]
    counts = [len(COUNT["prompt_ids"]), 3 * len(COUNT["answer_ids"])]
    assert [usage["prompt_tokens"], usage["completion_tokens"]] == counts
    names = ["tandem_prompt_tokens_total", "tandem_generation_tokens_total"]
    assert [front_end.metrics()[name] - before[name] for name in names] == counts
    *_, last, _ = events(front_end.send(CHAT, request | {"stream": True}).getresponse())
    assert json.loads(last)["usage"] == usage
    assert front_end.rpc("ChatService/StreamChatCompletion", request)[-1]["usage"] == usage


def test_the_prompt_of_several_choices_is_computed_once(front_end):
    before = rank_metric(front_end.prefill[0], "step_tokens_total")
    request = {"prompt": list(range(300, 500)), "n": 8, "max_tokens": 3}
    usage = front_end.post("/v1/completions", request)["usage"]
    assert rank_metric(front_end.prefill[0], "step_tokens_total") - before < 2 * 200
    assert usage["prompt_tokens_details"]["cached_tokens"] == 0
    usage = front_end.post("/v1/completions", request)["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == 192


def test_hanging_up_ends_every_choice(front_end):
    connection = front_end.send(CHAT, ask("Hi", n=5, **ENDLESS))
    front_end.await_metric("tandem_requests_running", 5)
    connection.close()
    front_end.await_idle()


def test_several_prompts_with_echo(front_end):
    rows = [COUNT, GREET]
    texts = [TOKENIZER.decode(row["prompt_ids"]) + row["answer"] for row in rows for _ in "12"]
    fields = {"n": 2, "echo": True, "temperature": 0}
    prompts = [row["prompt_ids"] for row in rows]
    reply = front_end.post("/v1/completions", fields | {"prompt": prompts})
    assert [(each["index"], each["text"]) for each in reply["choices"]] == list(enumerate(texts))
    assert reply["usage"]["prompt_tokens"] == sum(map(len, prompts))
    request = fields | {"prompt_token_ids": [{"ids": ids} for ids in prompts]}
    for method in ("CreateCompletion", "StreamCompletion"):
        got = [""] * 4
        for chunk in front_end.rpc(f"ChatService/{method}", request):
            for choice in chunk["choices"]:
                got[choice["index"]] += choice["text"]
        assert got == texts


def test_a_completion_of_no_tokens(front_end):
    reply = front_end.post("/v1/completions", {"prompt": "Grüße", "max_tokens": 0, "echo": True})
    (choice,) = reply["choices"]
    assert (choice["text"], choice["finish_reason"]) == ("Grüße", "length")
    assert reply["usage"]["completion_tokens"] == 0


def test_the_id_is_in_the_header_and_every_log_and_the_prompt_is_not(front_end):
    reply = front_end.send(CHAT, ask("Repeat: fox moon.")).getresponse()
    assert json.load(reply)["id"] == reply.getheader("x-request-id")
    refused = front_end.send(CHAT, ask("Hi", top_p="fox moon")).getresponse()
    call = front_end.start_rpc("ChatService/StreamChatCompletion", ask("Repeat: fox moon."))
    (name,) = {chunk.id for chunk in call}
    assert dict(call.initial_metadata())["x-request-id"] == name
    ids = [reply.getheader("x-request-id"), refused.getheader("x-request-id"), name]
    logged = r"request (\S+) ended"
    wait_for(lambda: set(ids) <= set(re.findall(logged, front_end.router.stderr)), "the log")
    for process in (front_end.router, *front_end.prefill, *front_end.decode):
        assert f"request {name} " in process.stderr and "fox" not in process.stderr


def test_a_schema_that_is_no_json_is_named_over_grpc(front_end):
    tools = [{"function": {"name": "f", "parameters": "{"}}]
    with pytest.raises(grpc.RpcError, match=r"tools\[0\].function.parameters is not valid JSON"):
        front_end.rpc("ChatService/CreateChatCompletion", ask("Hi", tools=tools))
