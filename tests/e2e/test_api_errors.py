"""Bad input gets one message that names the cause, and harms nobody else."""

import http.client
import json
import random

import openai
import pytest

from support.crowd import connect, reply_on
from support.front_end import FrontEnd, ask, error_of, expected
from support.process import TIMEOUT

CHAT = "/v1/chat/completions"
COUNT = expected("Count from 8 to 15.")
MIB = 2**20


@pytest.fixture(scope="module")
def front_end():
    with FrontEnd("--max-context", 256) as started:
        yield started
        assert started.text(COUNT["question"]) == COUNT["answer"]
        started.await_idle()
        assert started.metrics()["tandem_request_migrations_total"] == 0


BAD_BODIES = {
    "empty": (b"", "not valid JSON"),
    "cut off": (b'{"messages": [', "not valid JSON"),
    "text after": (b"{} x", "not valid JSON"),
    "zero byte": (b"{}\0x", "byte 3 is zero"),
    "latin-1": (b'{"user": "\xe9"}', "UTF-8"),
    "lone surrogate": (b'{"user": "\\ud800"}', "surrogate"),
    "huge number": (b'{"seed": 1e999}', "overflow"),
    "list": (b"[1]", "must be a JSON object, not a list"),
    "deep lists": (b"[" * MIB, "nested more than 64 levels"),
    "deep objects": (b'{"a":' * 65 + b"1" + b"}" * 65, "nested more than 64 levels"),
    "many values": (b"[" + b"0," * 3 * MIB, "more than 2097152 JSON values"),
}


@pytest.mark.parametrize("name", BAD_BODIES)
def test_a_body_that_cannot_be_read(front_end, name):
    body, words = BAD_BODIES[name]
    for path in (CHAT, "/v1/completions", "/tokenize", "/detokenize"):
        assert words in front_end.refusal(path, body)


def test_a_body_saved_with_a_byte_order_mark_and_crlf(front_end):
    body = json.dumps(ask(COUNT["question"]), indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    reply = json.load(front_end.send(CHAT, body).getresponse())
    assert reply["choices"][0]["message"]["content"] == COUNT["answer"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"temperature": -1}, "temperature must be a number from 0 to 2, not -1"),
        ({"top_p": "high"}, 'top_p must be a number from 0 to 1, not "high"'),
        ({"max_tokens": 0}, "max_tokens must be a whole number from 1 to"),
        ({"max_tokens": 2**40}, "max_tokens must be a whole number from 1 to"),
        ({"seed": 1.5}, "seed must be a whole number"),
        ({"stream": "yes"}, "stream must be true or false"),
        ({"enable_thinking": "no"}, "enable_thinking must be true or false"),
        ({"stop": [1]}, "stop[0] must be a string, not 1"),
        ({"stop": ["a"] * 65}, "stop has 65 entries; the most is 64"),
        ({"logit_bias": {"1024": 1}}, 'logit_bias has the key "1024", which is not a token id'),
        ({"logit_bias": {"5": 101}}, "logit_bias.5 must be a number from -100 to 100"),
        ({"top_logprobs": 2}, "top_logprobs needs logprobs to be true"),
        ({"messages": None}, "messages is missing"),
        ({"messages": []}, "messages must be a list of at least one message"),
        ({"messages": ["Hi"]}, 'messages[0] must be an object, not "Hi"'),
        ({"messages": [{"role": "king", "content": ""}]}, "messages[0].role must be"),
        ({"messages": [{"role": "user"}]}, "messages[0].content is missing"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "messages[0].content[0].type must be",
        ),
        ({"chat_template_kwargs": []}, "chat_template_kwargs must be an object"),
    ],
)
def test_a_bad_field_is_named(front_end, fields, message):
    assert front_end.refusal(CHAT, ask("Hi", **fields)).startswith(message)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("functions", [{"name": "f"}]),
        ("guided_regex", "a+"),
        ("json_schema", {"const": 77}),
        ("repeat_penalty", 1.1),
        ("store", True),
        ("echo", True),
        ("verbosity", "low"),
    ],
)
def test_a_field_that_is_not_built_is_refused_by_name(front_end, name, value):
    with pytest.raises(openai.BadRequestError, match=f"{name} is not supported"):
        front_end.chat("Hi", **{name: value})


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("", "the prompt is empty"),
        ([], "the prompt is empty"),
        ([5, 1024], "prompt[1] must be a token id from 0 to 1023, not 1024"),
        ([-1], "prompt[0] must be a token id from 0 to 1023, not -1"),
        (["a", ""], "the prompt is empty"),
        (["a"] * 257, "prompt has 257 entries; the most is 256"),
    ],
)
def test_a_bad_prompt(front_end, prompt, message):
    assert front_end.refusal("/v1/completions", {"prompt": prompt}) == message


def test_the_context_can_be_filled_and_not_passed(front_end):
    fits = {"prompt": [5] * 250, "ignore_eos": True}
    for request in (fits, fits | {"max_tokens": 6}):
        assert front_end.post("/v1/completions", request)["usage"]["total_tokens"] == 256
    assert front_end.refusal("/v1/completions", fits | {"max_tokens": 7, "stream": True}) == (
        "the prompt's 250 tokens plus max_tokens of 7 exceed the context of 256 tokens; "
        "max_tokens can be at most 6"
    )
    assert "leaves no room" in front_end.refusal("/v1/completions", {"prompt": [5] * 256})
    assert "far more than fit" in front_end.refusal(CHAT, ask("a " * 1000))
    assert "context of 256 tokens" in front_end.refusal(CHAT, ask("a" * 20 * MIB))


def test_a_body_over_32_mib(front_end):
    assert front_end.refusal(CHAT, b" " * (32 * MIB + 1), 413) == "the body is over 32 MiB"
    assert "messages is missing" in front_end.refusal(CHAT, b"{}".ljust(32 * MIB))
    connection = http.client.HTTPConnection(front_end.http, timeout=TIMEOUT)
    connection.request("POST", CHAT, (b" " * MIB for _ in range(33)))
    assert error_of(connection.getresponse(), 413) == "the body is over 32 MiB"


def test_an_unknown_model_route_or_method(front_end):
    with pytest.raises(openai.NotFoundError, match=r'"gpt".*this server has "v3"'):
        front_end.chat("Hi", model="gpt")
    assert "does not exist" in front_end.refusal("/v1/models/%ff%00", status=404)
    assert front_end.refusal("/v2", status=404) == 'there is no route "/v2"'
    assert front_end.refusal(CHAT, status=405) == f"{CHAT} takes POST, not GET"


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"hello\r\n\r\n", 400),
        (b"POST /tokenize HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400),
        (b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nxyz\r\n", 400),
        (b"GET /health HTTP/1.1\r\nA: " + b"a" * 100_000 + b"\r\n\r\n", 431),
    ],
    ids=["no request", "bad length", "bad chunk", "long header"],
)
def test_what_is_not_http(front_end, data, status):
    with connect(front_end.http) as connection:
        connection.sendall(data)
        assert error_of(reply_on(connection), status)


def test_one_connection_serves_requests_in_turn_also_after_an_error(front_end):
    with connect(front_end.http) as connection:
        connection.sendall(
            b"POST /tokenize HTTP/1.1\r\nContent-Length: 1\r\n\r\n{"
            b"HEAD /health HTTP/1.1\r\n\r\n"
            b"GET /ready?x HTTP/1.0\r\n\r\n"
        )
        replies = connection.makefile("rb").read().split(b"HTTP/1.1 ")[1:]
    assert [reply[:3] for reply in replies] == [b"400", b"200", b"200"]
    assert replies[1].endswith(b"\r\n\r\n")


def test_a_client_that_waits_for_leave_to_send_its_body(front_end):
    body = b'{"tokens": []}'
    with connect(front_end.http) as connection:
        connection.sendall(
            b"POST /detokenize HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 14\r\n\r\n"
        )
        assert connection.recv(99) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert json.load(reply_on(connection)) == {"prompt": ""}


def test_any_value_in_any_field_is_answered_or_refused(front_end):
    names = """model messages prompt tokens temperature top_p top_k min_p seed presence_penalty
        frequency_penalty repetition_penalty logit_bias logprobs top_logprobs stop stop_token_ids
        ignore_eos stream stream_options chat_template_kwargs add_special_tokens n echo tools
        tool_choice parallel_tool_calls response_format min_tokens thinking reasoning_effort
        continue_final_message cache_salt"""
    values: list[object] = [None, True, 0, 1, -1, 2, 20, 1e-40, 0.01, 1e308, 2**31, 2**64]
    values += ["", "\0{}", "é" * 999]
    values += [[], [[]], [None], [1023], [""], {}, {"1": -100}, {"bos_token": [{}]}, [{"role": 1}]]
    chance = random.Random(0)
    statuses = set()
    for _ in range(600):
        fields = {name: chance.choice(values) for name in chance.sample(names.split(), 2)}
        path = chance.choice([CHAT, "/v1/completions", "/tokenize", "/detokenize"])
        connection = front_end.send(path, ask("Hi", max_tokens=3, prompt="Hi", tokens=[5]) | fields)
        reply = connection.getresponse()
        assert reply.status in (200, 400, 404), (path, fields, reply.read())
        assert (reply.status == 200) != ('"error"' in reply.read().decode()), (path, fields)
        statuses.add(reply.status)
        connection.close()
    assert statuses == {200, 400, 404}
