"""Large replies are right, and take a bounded amount of the router's memory."""

import http.client
import json
import resource
import socket
from contextlib import ExitStack

import grpc
import pytest
from tokenizers import Tokenizer

from support.crowd import HEADERS, cap_memory, connect, http2_frames, reply_on, unread_grpc_call
from support.formats import write_model
from support.front_end import TINY_V3, ask, error_of, events
from support.heavy_requests import (
    LARGE_REQUESTS,
    WORDS,
    LargeRequest,
    bulk_cluster,
    chat_messages,
    score,
)
from support.process import wait_for

CHAT = "/v1/chat/completions"
MIB = 2**20
LONG_TOKEN = "<" + "x" * 4094 + ">"


@pytest.mark.parametrize("name", LARGE_REQUESTS)
def test_an_unstreamed_reply_takes_at_most_twice_its_size(name):
    request = LARGE_REQUESTS[name]
    with bulk_cluster() as (front_end, workers):
        request.warm_up(front_end, workers)
        growth = cap_memory(front_end.router, 200)
        size = len(request.reply(front_end))
        assert size > 5 * MIB
        assert growth() - request.request_bytes <= 2 * size


def test_a_reply_of_many_pieces_has_every_token_and_score():
    tokenizer = Tokenizer.from_file(str(TINY_V3 / "tokenizer.json"))
    ids = [WORDS[index % len(WORDS)] for index in range(3000)]
    fields = ask("Hi", n=3, max_tokens=len(ids), logprobs=True, top_logprobs=2)
    with bulk_cluster() as (front_end, _):
        over_http = json.loads(LargeRequest(CHAT, fields).reply(front_end))
        data = LargeRequest("CreateChatCompletion", fields).reply(front_end)
    over_grpc = chat_messages.ChatCompletion.FromString(data)
    assert over_http["usage"]["completion_tokens"] == over_grpc.usage.completion_tokens == 9000
    assert [choice["index"] for choice in over_http["choices"]] == [0, 1, 2]
    for choice, message in zip(over_http["choices"], over_grpc.choices, strict=True):
        assert choice["message"]["content"] == message.message.content == tokenizer.decode(ids)
        entries = zip(ids, choice["logprobs"]["content"], message.logprobs.content, strict=True)
        for token, entry, other in entries:
            assert entry["token"] == other.token == tokenizer.decode([token])
            assert entry["bytes"] == other.bytes
            scores = [top["logprob"] for top in entry["top_logprobs"]]
            assert scores == [top.logprob for top in other.top_logprobs]
            assert scores == pytest.approx([score(0), score(1)])


@pytest.fixture
def long_tokens(tmp_path):
    """A cluster whose answers have 4 KiB in each token."""
    folder = write_model(tmp_path, markers=(LONG_TOKEN,))
    with bulk_cluster(folder) as (front_end, workers):
        workers.vocabulary = [258]
        yield front_end


def answer_of(mib: int, n: int = 1, **fields: object) -> dict[str, object]:
    return ask("Hi", n=n, max_tokens=mib * 256 // n, skip_special_tokens=False, **fields)


def assert_answers(front_end):
    reply = front_end.post(CHAT, answer_of(1))
    assert reply["choices"][0]["message"]["content"] == LONG_TOKEN * 256


@pytest.mark.long
def test_past_the_limit_the_largest_reply_is_refused_and_the_others_go_on(long_tokens):
    front_end = long_tokens
    growth = cap_memory(front_end.router, 1200)
    modest = front_end.send(CHAT, answer_of(40, n=4)).getresponse()
    too_large = answer_of(2000, n=128)
    assert "take over 512 MiB" in error_of(front_end.send(CHAT, too_large).getresponse(), 429)
    assert len(modest.read()) > 40 * MIB

    with pytest.raises(grpc.RpcError, match="take over 512 MiB") as caught:
        LargeRequest("CreateChatCompletion", too_large).reply(front_end)
    assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert_answers(front_end)
    assert growth() < 900 * MIB


@pytest.mark.long
def test_replies_that_are_not_read_give_way(long_tokens):
    front_end = long_tokens
    growth = cap_memory(front_end.router, 1200)
    whole = front_end.send(CHAT, answer_of(300, n=32)).getresponse()
    stream = front_end.send(CHAT, answer_of(2000, n=128, stream=True)).getresponse()
    wait_for(lambda: front_end.metrics()["tandem_requests_total overloaded"], "the stream's end")
    assert_answers(front_end)
    # Neither looks complete.
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        whole.read()
    *_, last = events(stream)
    assert "take over 512 MiB" in json.loads(last)["error"]["message"]
    assert growth() < 900 * MIB


@pytest.mark.long
def test_a_grpc_reply_that_is_not_read_gives_way(long_tokens):
    front_end = long_tokens
    request = chat_messages.ChatCompletionRequest(**answer_of(300, n=32)).SerializeToString()
    opening = unread_grpc_call("/tandem.v1.ChatService/CreateChatCompletion", request)
    with connect(front_end.grpc, opening) as unread:
        assert HEADERS in http2_frames(unread)
        reply = front_end.send(CHAT, answer_of(256, n=32)).getresponse()
        assert (reply.status, len(reply.read()) > 256 * MIB) == (200, True)
        # The router has let go of both.
        wait_for(lambda: front_end.router.stderr.count(" ended: ") == 2, "the calls to end")


def test_streams_that_are_not_read_cannot_fill_the_http_port(long_tokens):
    front_end = long_tokens
    # The port may have 40% of these, which is 20.
    resource.prlimit(front_end.router.pid, resource.RLIMIT_NOFILE, (50, 50))
    body = json.dumps(answer_of(8, stream=True)).encode()
    request = f"POST {CHAT} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body

    def admitted() -> bool:
        connection = stack.enter_context(connect(front_end.http))
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        try:
            connection.sendall(request)
            return reply_on(connection).status == 200
        except ConnectionError:
            return False

    with ExitStack() as stack:
        for _ in range(22):
            wait_for(admitted, "room")
