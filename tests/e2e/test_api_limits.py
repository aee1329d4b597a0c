"""Requests that are small on the wire and would be large in memory or in work."""

import json
import select

import grpc
import pytest

from support.crowd import cap_memory, cpu_seconds, usage
from support.formats import FORMATS, write_model
from support.front_end import FrontEnd, ask
from support.heavy_requests import HEAVY_SCHEMA, json_answer_for_another_client
from support.mock_cluster import mock_cluster
from support.process import TIMEOUT, wait_for
from support.stubs import stubs

CHAT = "/v1/chat/completions"
CREATE = "/tandem.v1.ChatService/CreateChatCompletion"
Request = stubs("v1.chat")[0].ChatCompletionRequest
# Three of these pass the limit on JSON values.
MILLION = json.dumps({"a": [0] * 1_000_000})
RUNAWAY = (
    "{% for a in range(loops | default(0)) %}{% for b in range(loops) %}{% endfor %}{% endfor %}"
)


@pytest.fixture(scope="module")
def mock(tmp_path_factory):
    written = FORMATS["qwen"]
    folder = write_model(tmp_path_factory.mktemp("limits"), RUNAWAY + written.template())
    with mock_cluster(folder, written) as started:
        yield started
        assert started.generate("Still here.")[1] == "Still here."


def grpc_refusal(front_end: FrontEnd, data: bytes) -> str:
    with pytest.raises(grpc.RpcError) as caught:
        front_end.channel.unary_unary(CREATE)(data, timeout=TIMEOUT)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    return caught.value.details()


def test_a_template_that_works_too_long(mock):
    request = ask("Hi", chat_template_kwargs={"loops": 100_000})
    assert mock.front_end.refusal(CHAT, request).endswith("rendering takes too many steps")


def test_too_many_messages(mock):
    request = {"messages": ask("")["messages"] * 65_537}
    assert mock.front_end.refusal(CHAT, request) == "messages has 65537 entries; the most is 65536"
    message = {"role": "assistant", "content": [{}] * 9, "tool_calls": [{}] * 10}
    assert mock.front_end.refusal(CHAT, {"messages": [message] * 4000}) == (
        "messages has 80000 entries with its parts and calls; the most is 65536"
    )


def test_json_within_strings_shares_one_limit(mock):
    calls = [{"function": {"name": "f", "arguments": json.dumps({"a": [0] * 50_000})}}] * 3
    assert mock.front_end.refusal(
        CHAT, {"messages": [{"role": "assistant", "tool_calls": calls}]}
    ) == (
        "messages[0].tool_calls[2].function.arguments takes the chat template's input past "
        "131072 JSON values"
    )
    request = Request(tools=[{"function": {"name": "f", "parameters": MILLION}}] * 3)
    assert grpc_refusal(mock.front_end, request.SerializeToString()) == (
        "tools[2].function.parameters has more than 2097152 JSON values"
    )


def test_json_for_the_template_is_bounded_and_its_memory_is_given_back():
    def body(objects):
        return ask("a", chat_template_kwargs={"x": [dict.fromkeys("abcdefghi", "")] * objects})

    with FrontEnd(prefill=0, decode=0) as front_end:
        before = usage(front_end.router, "VmRSS")
        growth = cap_memory(front_end.router, 900)
        assert front_end.refusal("/tokenize", body(200_000)) == (
            "chat_template_kwargs takes the chat template's input past 131072 JSON values"
        )
        # The preparing threads take turns, and each has an arena of its own.
        for _ in range(8):
            assert front_end.post("/tokenize", body(13_000))["count"] == 4
        assert growth() < 400 << 20
        wait_for(lambda: usage(front_end.router, "VmRSS") - before < 40 << 10, "the memory", 60)


def test_a_grpc_request_of_too_many_values(mock):
    # Messages that follow each other on the wire are merged.
    for part in (Request(messages=[{}] * 1000), Request(stop_token_ids=[300] * 1000)):
        data = part.SerializeToString() * 2100
        assert grpc_refusal(mock.front_end, data) == "the request has more than 2097152 values"


def test_a_grpc_request_that_is_nested_too_deeply(mock):
    request = Request()
    inner = request.chat_template_kwargs
    for _ in range(40):
        inner = inner.get_or_create_struct("a")
    assert "more than 100 messages deep" in grpc_refusal(
        mock.front_end, request.SerializeToString()
    )
    request = Request(tools=[{"function": {"name": "f", "parameters": "[" * 65}}])
    assert "more than 64 levels deep" in grpc_refusal(mock.front_end, request.SerializeToString())


@pytest.mark.parametrize(
    ("path", "heavy"),
    [(CHAT, HEAVY_SCHEMA), ("/tokenize", ask("Hi", chat_template_kwargs={"loops": 100_000}))],
    ids=["schema", "template"],
)
def test_heavy_requests_hold_up_no_other_and_stop_when_their_client_leaves(mock, path, heavy):
    front_end = mock.front_end

    def cost_of_one() -> float:
        before = cpu_seconds(front_end.router)
        front_end.refusal(path, heavy)
        return cpu_seconds(front_end.router) - before

    alone = cost_of_one()
    connections = [front_end.send(path, heavy) for _ in range(60)]
    mock.workers.tokens = mock.answer_ids("{}")
    assert json_answer_for_another_client(front_end) == "{}"
    answered, _, _ = select.select([connection.sock for connection in connections], [], [], 0)
    assert len(answered) < 30
    for connection in connections:
        connection.close()
    # This one waits behind whatever heavy work is left.
    assert cost_of_one() < 15 * alone
