"""What a client gets while its request waits, and what the log says if it gives up."""

import json
import re
import signal
from itertools import islice

import grpc
import pytest

from support.crowd import DATA, HEADERS, PING, connect, http2_frames, unread_grpc_call
from support.front_end import ENDLESS, KEEP_ALIVE, FrontEnd, ask, error_of, events, expected
from support.process import timeouts, wait_for
from support.stubs import stubs

CHAT = "/v1/chat/completions"
STREAM = "ChatService/StreamChatCompletion"
COUNT = expected("Count from 8 to 15.")
Request = stubs("v1.chat")[0].ChatCompletionRequest


def test_a_waiting_stream_gets_its_headers_at_once_and_a_refused_one_its_status():
    with FrontEnd("--max-queue", 2, decode=0, env=timeouts(keep_alive=3600)) as front_end:
        sse = front_end.send(CHAT, ask("Hi", stream=True)).getresponse()
        assert (sse.status, sse.headers["Content-Type"][:17]) == (200, "text/event-stream")
        assert sse.headers["X-Request-Id"].startswith("chatcmpl-")
        rpc = front_end.start_rpc(STREAM, ask("Hi"))
        assert dict(rpc.initial_metadata())["x-request-id"].startswith("chatcmpl-")

        refusals: list[tuple[dict[str, object], int, grpc.StatusCode]] = [
            ({"max_tokens": 10**6}, 400, grpc.StatusCode.INVALID_ARGUMENT),
            ({"model": "other"}, 404, grpc.StatusCode.NOT_FOUND),
            ({}, 429, grpc.StatusCode.RESOURCE_EXHAUSTED),
        ]
        for fields, status, code in refusals:
            message = front_end.refusal(CHAT, ask("Hi", stream=True, **fields), status)
            refused = front_end.start_rpc(STREAM, ask("Hi", **fields))
            assert (refused.code(), refused.details()) == (code, message)

        front_end.router.send_signal(signal.SIGTERM)
        wait_for(lambda: "shutting down" in front_end.refusal("/ready", status=503), "the drain")
        assert "shutting down" in front_end.refusal(CHAT, ask("Hi", stream=True), 503)
        assert front_end.start_rpc(STREAM, ask("Hi")).code() == grpc.StatusCode.UNAVAILABLE


def test_keep_alives_fill_the_wait_and_leave_the_answer_as_it_is():
    with FrontEnd(decode=0, env=timeouts(keep_alive=0.05)) as front_end:
        whole = front_end.send(CHAT, ask(COUNT["question"]))
        with_openai = front_end.chat(COUNT["question"], True)
        sse = front_end.send(CHAT, ask(COUNT["question"], stream=True)).getresponse()
        assert list(islice(sse, 10)) == [KEEP_ALIVE, b"\n"] * 5

        request = Request(**ask("Hi")).SerializeToString()
        with connect(front_end.grpc, unread_grpc_call(f"/tandem.v1.{STREAM}", request)) as raw:
            frames = http2_frames(raw)
            assert HEADERS in frames
            # Left to itself, gRPC sends a ping or two to measure the connection.
            for _ in range(10):
                assert next(kind for kind in frames if kind in (PING, HEADERS, DATA)) == PING
            frames.close()

        front_end.add_worker("decode")
        chunks = list(with_openai)
        assert "".join(chunk.choices[0].delta.content for chunk in chunks) == COUNT["answer"]
        *_, done = events(sse)
        assert done == "[DONE]"
        reply = whole.getresponse().read()
        assert reply.startswith(b"{")
        assert json.loads(reply)["choices"][0]["message"]["content"] == COUNT["answer"]


def test_a_later_error_is_a_streams_last_event_and_an_unstreamed_replys_status():
    with FrontEnd(decode=0, env=timeouts(empty_pool=1, keep_alive=0.05)) as front_end:
        whole = front_end.send(CHAT, ask("Hi"))
        sse = front_end.send(CHAT, ask("Hi", stream=True)).getresponse()
        (event,) = events(sse)
        error = json.loads(event)["error"]
        assert (sse.status, error["type"]) == (200, "server_error")
        assert "decode pool has had no worker" in error["message"]
        assert error_of(whole.getresponse(), 503) == error["message"]


@pytest.mark.parametrize("decode", [0, 1], ids=["waiting", "running"])
def test_the_log_has_the_tokens_of_a_cancelled_unstreamed_request(decode):
    with FrontEnd(decode=decode) as front_end:
        prompt = front_end.post("/tokenize", ask("Hi"))["count"]
        connection = front_end.send(CHAT, ask("Hi", **ENDLESS))
        if decode:
            wait_for(lambda: front_end.metrics()["tandem_generation_tokens_total"] > 3, "tokens")
        else:
            front_end.await_metric("tandem_requests_waiting", 1)
        connection.close()
        pattern = r"ended: CANCELLED, (\d+) \+ (\d+) tokens"
        line = wait_for(lambda: re.search(pattern, front_end.router.stderr), "the log line")
        assert int(line[1]) == prompt
        assert int(line[2]) > 3 if decode else int(line[2]) == 0
